//! The login that a client's connections should have now, when a provider gives it.
//!
//! Only connections ask, so a client that has none leaves the provider alone.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::sync::mpsc;

use super::{
    login::Login,
    provider::{self, Answers, Calls, Provider},
};
use crate::{
    Error, ErrorKind, Result,
    env::{self, watch},
};

/// Credentials with no expiry are asked for again by any connection that is made this much later.
const FRESH: Duration = Duration::from_secs(1);
/// The pause before an open connection tries new credentials again.
pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(500);

pub(in crate::transport) struct Rotation {
    requests: mpsc::Sender<()>,
    calls: Arc<Calls>,
    /// Whether a server has ever accepted a login from this provider.
    pub(super) has_worked: AtomicBool,
}

impl Rotation {
    /// `user` stands in for an empty one.
    pub fn start(provider: Provider, user: Option<String>) -> Result<Arc<Self>> {
        let (requests, requested) = mpsc::channel(1);
        let answers = Answers { latest: None, failure: None, next_call: env::now() };
        let calls =
            Arc::new(Calls { answers: watch::Sender::new(answers), in_progress: false.into() });
        let rotation = Self { requests, calls: calls.clone(), has_worked: false.into() };
        let serve = move || provider::serve(provider, user, requested, calls);
        env::spawn_thread("redbaton-login", serve).map_err(|cause| {
            let message = format!("cannot start the credentials provider's thread: {cause}");
            Error::new(ErrorKind::Unavailable, message)
        })?;
        Ok(Arc::new(rotation))
    }

    /// The login for a new connection. It waits for the provider only if none is valid.
    pub(super) async fn current(&self) -> Result<Login> {
        let Answers { latest, next_call, .. } = self.answers();
        let now = env::now();
        let Some(issued) = latest.filter(|it| it.expiry.is_none_or(|expiry| now < expiry.at))
        else {
            return self.ask().await;
        };
        let due = issued.expiry.map_or(issued.at + FRESH, |expiry| expiry.refresh_at);
        if now >= due.max(next_call) {
            let _ = self.requests.try_send(());
        }
        Ok(issued.login)
    }

    /// What the provider gives now, or what it gave a moment ago.
    pub(super) async fn ask(&self) -> Result<Login> {
        let mut updates = self.calls.answers.subscribe();
        if env::now() >= self.answers().next_call {
            let _ = self.requests.try_send(());
            let _ = updates.changed().await;
        }
        let Answers { latest, failure, .. } = self.answers();
        failure.map_or(Ok(latest.map(|issued| issued.login).unwrap_or_default()), Err)
    }

    /// Waits for a login other than `used`, and asks for one well before that expires.
    pub(super) async fn successor(&self, used: &Login) -> Login {
        loop {
            let mut updates = self.calls.answers.subscribe();
            let Answers { latest, next_call, .. } = self.answers();
            let expiry = match latest {
                Some(issued) if issued.login != *used => return issued.login,
                latest => latest.and_then(|issued| issued.expiry),
            };
            if let Some(due) = expiry.map(|expiry| expiry.refresh_at.max(next_call)) {
                if env::timeout_at(due, updates.changed()).await.is_ok() {
                    continue;
                }
                let _ = self.requests.try_send(());
            }
            let _ = updates.changed().await;
        }
    }

    /// Whether a connection that times out may have been waiting for the provider.
    pub(super) fn is_awaited(&self) -> bool {
        self.calls.in_progress.load(Relaxed)
    }

    fn answers(&self) -> Answers {
        self.calls.answers.borrow().clone()
    }
}
