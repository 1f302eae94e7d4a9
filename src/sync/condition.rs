//! The condition variable.
//!
//! Each notification starts a round. A waiter reads the round before it releases the lock, so it misses
//! no notification, and sleeps until it reads another.

use std::time::Duration;

use arcstr::Substr;

use super::{
    fair::FairLock, guard::Guard, lock::Lock, mutex::Mutex, named_record::NamedRecord,
    reentrant::ReentrantLock, waiting::Waiting,
};
use crate::{
    engine::{Hold, Holds, Kind, LockSet, Wait, acquire},
    redis::{
        reply::{Done, reply},
        script::script,
    },
    store::{Identity, unchecked_name},
    values::{ClaimId, Error, Mode, Options, Result, check_name},
};

script! {
    struct WatchRound { client: String, info: String }
    runs "condition/watch" on Record -> ConditionRound;
}

script! {
    struct NotifyAll { id: ClaimId, memory: Duration }
    runs "condition/notify" on Record and replicas -> Done;
}

reply! {
    #[derive(PartialEq)]
    struct ConditionRound = "round" { number: u64 }
}

/// Lets the holder of an exclusive lock sleep until another process changes what the lock protects.
/// From [`Mutex::condition`] and its kin.
///
/// No notification is lost between the release and the sleep. A wait can also end with no
/// notification, and another holder may come first after one, so always test in a loop:
///
/// ```
/// # async fn queue_is_empty() -> bool { false }
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> redbaton::Result<()> {
/// # let server = redbaton_testkit::Server::start();
/// # let client = redbaton::Client::connect(server.url()).await?;
/// let lock = client.mutex("queue");
/// let not_empty = lock.condition("not-empty");
/// let mut guard = lock.lock().await?;
/// while queue_is_empty().await {
///     guard = not_empty.wait(guard).await?;
/// }
/// # Ok(()) }
/// ```
///
/// A process can die between its change and its notification, and a failover can lose a notification
/// unless the client waits for [`replicas`](crate::ClientBuilder::replicas). Where that matters,
/// give the wait a timeout, then lock and test again.
#[derive(Clone, Debug)]
pub struct Condition {
    lock: Lock,
    name: Substr,
}

impl Condition {
    /// Releases the lock, sleeps until a notification, and takes the lock again.
    ///
    /// The new guard has a new token, and the same lease, limits, label and
    /// [`Owner`](crate::Owner) as the grant that was released. A [`timeout`](Waiting::timeout)
    /// covers both the sleep and taking the lock.
    ///
    /// # Errors
    ///
    /// After any error the guard is gone, and its hold with it.
    ///
    /// - [`Busy`](crate::ErrorKind::Busy) when the timeout runs out.
    /// - [`InvalidInput`](crate::ErrorKind::InvalidInput) for a guard of another lock, one that is
    ///   not exclusive, or one whose owner holds the lock twice.
    /// - [`Lost`](crate::ErrorKind::Lost) if the hold had ended before the wait.
    /// - Otherwise as for a [`Request`](crate::Request).
    ///
    /// # Cancel safety
    ///
    /// Drop it at any point: the lock is released, and no other waiter misses a notification.
    pub fn wait(&self, guard: Guard) -> Waiting<Guard> {
        let this = self.clone();
        Waiting::new(&self.name, "condition", |wait| async move {
            this.release_and_wait(guard, wait).await.map_err(Error::after_work)
        })
    }

    /// Wakes everyone who is waiting, in every process. It is not kept for later waiters.
    ///
    /// Make the change under the lock, and call this before or after the release.
    ///
    /// # Errors
    ///
    /// [`Unavailable`](crate::ErrorKind::Unavailable) if the server does not answer, or
    /// [`NotReplicated`](crate::ErrorKind::NotReplicated) if the client asks for replicas and they
    /// do not. Calling again does no harm.
    pub async fn notify_all(&self) -> Result<()> {
        let record = self.record()?;
        let id = record.server.client.next_id();
        record
            .call(NotifyAll { id, memory: record.server.settings.repeat_window() })
            .await
            .map(drop)
    }

    fn record(&self) -> Result<NamedRecord> {
        let name = &self.name;
        let of_lock = match &self.lock.0 {
            LockSet::One(lock) if lock.mode == Mode::Exclusive && lock.kind != Kind::Election => {
                NamedRecord::of_lock(&lock.engine, &*lock.store)
            }
            _ => None,
        };
        let of_lock = of_lock.ok_or_else(|| {
            Error::invalid(format!(
                "the condition {name:?} needs a mutex, or a reentrant, fair or write lock"
            ))
        })?;
        check_name(&of_lock.identity.name)?;
        let identity =
            Identity { name: name.clone(), place: format!("the lock {}", of_lock.identity).into() };
        Ok(NamedRecord { identity, ..of_lock.suffixed(&format!(":condition:{name}")) })
    }

    async fn release_and_wait(&self, mut guard: Guard, wait: Wait) -> Result<Guard> {
        let record = self.record()?;
        let hold = guard.sole_hold("wait for a condition")?;
        hold.check()?;
        if let Some(why) = self.objection(hold) {
            return Err(Error::invalid(format!("cannot wait for {}: {why}", record.identity)));
        }
        let options = Options::from(hold.terms());
        let watch = WatchRound { client: record.server.client.word(), info: record.info() };
        let mut rounds = record.follow(watch, |_| Duration::MAX, wait, "was notified");
        let seen = rounds.next().await?;
        // Had the server lost the hold before that read, another holder could have notified.
        hold.register(Duration::ZERO, wait.answered()).await?;
        // Its owner, if it has one, is to find the next hold in its place.
        let owned = guard.0.as_mut_slice().first_mut().and_then(|hold| hold.owned.take());
        drop(guard);
        while rounds.next().await? == seen {}
        drop(rounds);

        let mut holds = acquire(self.lock.0.clone(), &options, wait.answered(), None)?.await?;
        if let (Some(owned), Holds::One(hold)) = (owned, &mut holds) {
            owned.move_to(hold);
        }
        Ok(Guard::new(holds))
    }

    /// Why releasing this hold would not let a notifier in.
    fn objection(&self, hold: &Hold) -> Option<String> {
        if self.lock.0.as_slice().iter().any(|lock| lock.identity() != hold.identity()) {
            Some(format!("the guard is for another lock, {}", hold.identity()))
        } else if hold.is_reentered() {
            Some("its owner holds the lock twice, so nobody else could enter".into())
        } else if hold.mode != Mode::Exclusive {
            Some("the guard is not exclusive".into())
        } else if hold.kind == Kind::Upgrade {
            Some("the guard is an upgrade, whose read would keep other writers out".into())
        } else {
            None
        }
    }
}

impl Lock {
    /// This lock's condition of this name. Only a mutex and a reentrant, fair or write lock have
    /// conditions: using another's gives [`InvalidInput`](crate::ErrorKind::InvalidInput).
    pub fn condition(&self, name: impl AsRef<str>) -> Condition {
        Condition { lock: self.clone(), name: unchecked_name(name.as_ref()) }
    }
}

macro_rules! with_conditions {
    ($($front:ty),*) => {$(
        impl $front {
            /// This lock's condition of this name. A lock can have any number of them.
            pub fn condition(&self, name: impl AsRef<str>) -> Condition {
                self.lock.condition(name)
            }
        }
    )*};
}

with_conditions!(Mutex, ReentrantLock, FairLock);
