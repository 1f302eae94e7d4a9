//! The door that every public call goes through, and the one way to ride out an outage.
//!
//! | Check | Made by |
//! |---|---|
//! | A bad name, a forked child, a closed client | [`Engine::admit`] |
//! | The deadline, and a close while the call is under way | [`Wait::bound`] |
//! | A connection that died unnoticed, and the outage limit | [`Retries`] |
//!
//! [`Engine::call`] puts them around a single request. A wait for a lock or for a change has several
//! steps, and uses the same three.

use std::{mem, pin::pin, time::Duration};

use futures::FutureExt;

use super::{
    background::{Background, Engine},
    release::WITHDRAWAL_GRACE,
    wait::{Awaited, Reachability, Wait},
};
use crate::{
    env::{self, Backoff, Instant},
    store::Identity,
    values::{Error, Result, check_name},
};

/// Decides whether a failed attempt is made again, and when.
pub(crate) struct Retries<'a> {
    pub(super) server: &'a Reachability,
    outage_limit: Duration,
    backoff: Backoff,
    may_reconnect: bool,
}

impl<'a> Retries<'a> {
    pub fn new(server: &'a Reachability, outage_limit: Duration) -> Self {
        Self { server, outage_limit, backoff: Backoff::default(), may_reconnect: true }
    }

    /// The server has answered, so a later outage starts anew.
    pub fn answered(&mut self) {
        self.server.answered();
        *self = Self::new(self.server, self.outage_limit);
    }

    /// Returns when the next attempt is due, or gives back the error if there is to be none.
    pub async fn after(&mut self, began: Instant, error: Error) -> Result<()> {
        if !error.is_outage() {
            return Err(error);
        }
        tracing::debug!(%error, "a call met an outage");
        let outage = self.server.failed(began, error.clone());
        // A connection that was dead before the call says nothing about the server. So even a call
        // that makes one attempt makes it on a new connection.
        if mem::take(&mut self.may_reconnect) && error.is_stale_connection() {
            return Ok(());
        }
        if outage >= self.outage_limit {
            return Err(error);
        }
        Box::pin(env::sleep(self.backoff.pause())).await;
        Ok(())
    }
}

impl Engine {
    /// Refuses a call before any I/O. `subject` is the synchronizer that it is about, if any.
    #[inline]
    pub fn admit(&self, subject: Option<&Identity>) -> Result<()> {
        if let Some(identity) = subject {
            check_name(&identity.name)?;
        }
        self.check_process()?;
        self.background.registry.check_open().map_err(|error| about(error, subject))
    }

    /// Makes a call that waits for nobody. `attempt` must be safe to repeat.
    pub async fn call<'a, T, F: Future<Output = Result<T>>>(
        &self,
        subject: impl Into<Option<&'a Identity>>,
        attempt: impl FnMut() -> F,
    ) -> Result<T> {
        self.retry(subject.into(), Wait::new(None), self.background.call_limit(), attempt).await
    }

    /// Makes a call that is part of a wait, and so has its deadline and its patience in an outage.
    pub async fn call_within<T, F: Future<Output = Result<T>>>(
        &self,
        identity: &Identity,
        wait: Wait,
        attempt: impl FnMut() -> F,
    ) -> Result<T> {
        self.retry(Some(identity), wait, wait.outage_limit(&self.background), attempt).await
    }

    /// Waits for what another task asks the server for. That task tells `server` what it hears.
    pub async fn await_reply<T>(
        &self,
        identity: &Identity,
        wait: Wait,
        server: &Reachability,
        reply: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.host(pin!(wait.bound(&self.background, Awaited::Reply, Some(identity), server, reply)))
            .await
    }

    /// Lets the server hear that `wait` has given up, so that the caller's next call does not meet it.
    pub async fn await_withdrawal(
        &self,
        identity: &Identity,
        wait: Wait,
        withdrawal: impl Future,
    ) -> Result<()> {
        let patience = wait.time_left().saturating_add(WITHDRAWAL_GRACE);
        let heard = async { env::timeout(patience, withdrawal).map(|_| Ok(())).await };
        self.await_reply(identity, Wait::new(None), &Reachability::default(), heard).await
    }

    /// Sleeps as part of a call, unless the client closes first.
    pub async fn sleep(&self, identity: &Identity, span: Duration) -> Result<()> {
        // A timer would round zero up to its next tick.
        if span.is_zero() {
            return Ok(());
        }
        self.call(identity, || env::sleep(span).map(Ok)).await
    }

    async fn retry<T, F: Future<Output = Result<T>>>(
        &self,
        subject: Option<&Identity>,
        wait: Wait,
        outage_limit: Duration,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T> {
        self.admit(subject)?;
        let server = Reachability::default();
        let work = async {
            let mut retries = Retries::new(&server, outage_limit);
            loop {
                let began = env::now();
                match attempt().await {
                    Ok(value) => return Ok(value),
                    Err(error) => retries.after(began, error).await?,
                }
            }
        };
        self.host(pin!(wait.bound(&self.background, Awaited::Reply, subject, &server, work))).await
    }
}

impl Background {
    /// How long a call that is not a wait keeps trying: enough to get past a lost reply.
    pub(super) fn call_limit(&self) -> Duration {
        self.settings.outage_limit.min(2 * self.settings.response_timeout)
    }
}

/// Names the synchronizer in an error.
pub(super) fn about(error: Error, subject: Option<&Identity>) -> Error {
    match subject {
        Some(identity) => error.about(&identity.name),
        None => error,
    }
}
