//! Calls the user's provider of credentials, one call at a time.
//!
//! It runs on a thread of its own, so that a provider that blocks cannot hold up a renewal.

use std::{
    panic::AssertUnwindSafe,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{FutureExt, future::LocalBoxFuture};
use tokio::sync::mpsc;

use super::login::Login;
use crate::{
    Error, ErrorKind, Result,
    env::{self, Backoff, Instant, watch},
    values::{BoxError, Credentials},
};

/// How long a call may take. It doubles with each that takes longer, so that a slow one gets through.
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_TIMEOUT: Duration = Duration::from_secs(60);
/// The least time between calls. It grows to a second while they bring nothing new.
const PAUSE: Duration = Duration::from_millis(100);
/// A call that comes this long after the last pause starts the pauses afresh.
const QUIET: Duration = Duration::from_secs(2);
/// A longer lifetime counts as this, which no timer overflows on.
const MAX_LIFETIME: Duration = Duration::from_secs(365 * 24 * 60 * 60);

pub(crate) type Provider =
    Arc<dyn Fn() -> LocalBoxFuture<'static, Result<Credentials, BoxError>> + Send + Sync>;

/// What the provider's thread shares with the connections.
pub(super) struct Calls {
    pub answers: watch::Sender<Answers>,
    pub in_progress: AtomicBool,
}

/// What the calls so far have brought.
#[derive(Clone)]
pub(super) struct Answers {
    /// From the last call that succeeded.
    pub latest: Option<Issued>,
    /// Why the last call failed, if it did.
    pub failure: Option<Error>,
    /// No call is made before this.
    pub next_call: Instant,
}

#[derive(Clone)]
pub(super) struct Issued {
    pub login: Login,
    pub at: Instant,
    pub expiry: Option<LoginExpiry>,
}

#[derive(Clone, Copy)]
pub(super) struct LoginExpiry {
    pub refresh_at: Instant,
    pub at: Instant,
}

/// Makes a call for each request, until their sender is dropped. `user` stands in for an empty one.
pub(super) async fn serve(
    provider: Provider,
    user: Option<String>,
    mut requests: mpsc::Receiver<()>,
    calls: Arc<Calls>,
) {
    let Calls { answers, in_progress } = &*calls;
    let mut timeout = TIMEOUT;
    let mut backoff = Backoff::default();
    while requests.recv().await.is_some() {
        let asked = env::now();
        let Answers { mut latest, next_call, .. } = answers.borrow().clone();
        if asked > next_call + QUIET {
            backoff = Backoff::default();
        }
        in_progress.store(true, Relaxed);
        let failure = match call(&provider, &mut timeout).await {
            Ok(credentials) => {
                let issued = Issued::new(credentials, &user, asked);
                if latest.as_ref().is_none_or(|old| old.login != issued.login) {
                    backoff = Backoff::default();
                }
                latest = Some(issued);
                None
            }
            Err(error) => {
                // Connections may carry on for long with the old credentials, and so show nothing.
                if answers.borrow().failure.is_none() {
                    tracing::warn!(%error, "could not get new credentials");
                }
                Some(error)
            }
        };
        in_progress.store(false, Relaxed);
        // This answer serves a request that came during the call too.
        let _ = requests.try_recv();
        // An answer may be as old as its call, while a failure is news when it comes.
        let next_call =
            if failure.is_some() { env::now() } else { asked } + PAUSE.max(4 * backoff.pause());
        answers.send_replace(Answers { latest, failure, next_call });
    }
}

/// The provider's own error is only the source: its text may hold a secret.
async fn call(provider: &Provider, timeout: &mut Duration) -> Result<Credentials> {
    let failed = |how: &str| {
        Error::new(ErrorKind::Unavailable, format!("the credentials provider {how}")).passing()
    };
    let limit = *timeout;
    match env::timeout(limit, AssertUnwindSafe(provider()).catch_unwind()).await {
        Ok(Ok(Ok(credentials))) => Ok(credentials),
        Ok(Ok(Err(cause))) => Err(failed("failed").with_source(cause)),
        Ok(Err(_)) => Err(failed("panicked")),
        Err(_) => {
            *timeout = MAX_TIMEOUT.min(2 * limit);
            Err(failed(&format!("did not answer within {limit:?}")))
        }
    }
}

impl Issued {
    fn new(credentials: Credentials, default_user: &Option<String>, at: Instant) -> Self {
        let given = |text: String| Some(text).filter(|text| !text.is_empty());
        let user = given(credentials.user).or_else(|| default_user.clone());
        // SDKs cache a token until 5 minutes are left, and Azure wants the next one with 3 to spare.
        let expiry = credentials
            .lifetime
            .map(|lifetime| lifetime.min(MAX_LIFETIME))
            .map(|life| LoginExpiry { refresh_at: at + env::jitter(life * 2 / 5), at: at + life });
        Self { login: Login { user, password: given(credentials.secret) }, at, expiry }
    }
}
