//! Where the news about one claim waits for its reader.

use std::{
    future::poll_fn,
    mem,
    sync::Weak,
    task::{Poll, Waker},
    time::Duration,
};

use parking_lot::Mutex;

use crate::{
    env::Instant,
    store::{Wake, Watcher},
    values::Token,
};

/// A claim that gets messages.
pub(super) trait Recipient: Send + Sync {
    fn mailbox(&self) -> &Mailbox;

    /// A holder of the lock that it waits for may expire after this time.
    fn expect_expiry(&self, _after: Duration) {}
}

/// A grant that a release made to a waiting claim.
#[derive(Clone, Copy, Debug)]
pub(super) struct Offer {
    pub token: Token,
    /// When the heartbeat that the grant lives on was sent.
    pub heartbeat: Instant,
}

/// What reached a waiting claim.
pub(super) enum News {
    Offer(Offer),
    /// A heartbeat did not find it in the queue. It was granted or dropped, or the server has lost data.
    Missing,
    Other(Wake),
}

#[derive(Default)]
pub(super) struct Mailbox(Mutex<Mail>);

enum Mail {
    /// Boxed, as most claims are granted with no news.
    Asking(Option<Box<Slot>>),
    /// The claim was granted, so nobody reads its news any more.
    Watched(Weak<dyn Watcher>),
}

#[derive(Default)]
struct Slot {
    news: Option<News>,
    waker: Option<Waker>,
    /// A suspicion that came before the watcher.
    needs_recheck: bool,
}

impl Default for Mail {
    fn default() -> Self {
        Self::Asking(None)
    }
}

impl Mailbox {
    /// As [`Claim::watch`](crate::store::Claim::watch).
    pub fn watch(&self, watcher: Weak<dyn Watcher>) {
        let before = mem::replace(&mut *self.0.lock(), Mail::Watched(watcher));
        if matches!(before, Mail::Asking(Some(slot)) if slot.needs_recheck) {
            self.recheck();
        }
    }

    /// There is reason to think that the server no longer has the claim.
    pub fn recheck(&self) {
        let watcher = match &mut *self.0.lock() {
            Mail::Asking(slot) => {
                slot.get_or_insert_default().needs_recheck = true;
                None
            }
            Mail::Watched(watcher) => watcher.upgrade(),
        };
        if let Some(watcher) = watcher {
            watcher.recheck();
        }
    }

    /// An offer saves a round trip, so other news does not replace it.
    pub fn deliver(&self, news: News) {
        let mut mail = self.0.lock();
        let Mail::Asking(slot) = &mut *mail else { return };
        let slot = slot.get_or_insert_default();
        if matches!(news, News::Offer(_)) || slot.news.is_none() {
            slot.news = Some(news);
        }
        let waker = slot.waker.take();
        drop(mail);
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    pub async fn news(&self) -> News {
        poll_fn(|context| {
            let mut mail = self.0.lock();
            let Mail::Asking(slot) = &mut *mail else { return Poll::Pending };
            let slot = slot.get_or_insert_default();
            let news = slot.news.take();
            // Dropping a waker can drop a task, and its guards with it.
            let _old_waker = match news {
                Some(_) => slot.waker.take(),
                None => slot.waker.replace(context.waker().clone()),
            };
            drop(mail);
            news.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{
        Arc,
        atomic::{AtomicU32, Ordering::SeqCst},
    };

    use super::*;

    impl Watcher for AtomicU32 {
        fn recheck(self: Arc<Self>) {
            self.fetch_add(1, SeqCst);
        }
    }

    #[tokio::test]
    async fn a_suspicion_outlasts_the_wait_and_reaches_the_watcher() {
        let mailbox = Mailbox::default();
        mailbox.recheck();
        mailbox.deliver(News::Missing);
        mailbox.news().await;
        let rechecks = Arc::new(AtomicU32::new(0));
        mailbox.watch(Arc::downgrade(&rechecks) as _);
        assert_eq!(rechecks.load(SeqCst), 1);
    }
}
