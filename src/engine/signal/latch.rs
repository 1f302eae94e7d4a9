//! A latch's calls. Each change reads first, which binds it to one round and gives it a deadline.

use std::{sync::Arc, time::Duration};

use super::wait::SignalWait;
use crate::{
    engine::worker::Worker,
    store::{Effect, Identity, LatchState, LatchStore},
    values::{
        error::{Error, ErrorKind, Result},
        options::{LEASES, check_duration, check_name},
    },
};

/// Lua's numbers are exact up to here.
const MAX_COUNT: u64 = 1 << 53;

pub(crate) struct Latch {
    pub worker: Arc<Worker>,
    pub store: Arc<dyn LatchStore>,
}

impl Latch {
    pub fn identity(&self) -> &Identity {
        self.store.identity()
    }

    pub async fn read(&self) -> Result<LatchState> {
        check_name(&self.identity().name)?;
        self.worker.call_about(self.identity(), || self.store.read()).await
    }

    pub async fn try_set(&self, count: u64, ttl: Duration) -> Result<bool> {
        check_duration("a latch's ttl", ttl, &LEASES)?;
        if count > MAX_COUNT {
            return Err(Error::invalid(format!("a count of {count} is over the limit of 2^53")));
        }
        let state = self.read().await?;
        if state.count.is_some_and(|count| count > 0) {
            return Ok(false);
        }
        let change = self.store.change(&state);
        self.applied(
            self.worker.call_about(self.identity(), || self.store.set(change, count, ttl)).await?,
        )
    }

    pub async fn count_down(&self) -> Result<()> {
        let state = self.read().await?;
        let effect = match state.count {
            None => Effect::Expired,
            Some(0) => Effect::Needless,
            Some(_) => {
                let change = self.store.change(&state);
                let counting =
                    self.worker.call_about(self.identity(), || self.store.count_down(change));
                counting.await.map_err(Error::after_work)?
            }
        };
        self.applied(effect).map(drop).map_err(Error::after_work)
    }

    pub async fn delete(&self) -> Result<bool> {
        loop {
            let state = self.read().await?;
            let change = self.store.change(&state);
            match self.worker.call_about(self.identity(), || self.store.delete(change)).await? {
                // Another round has begun since the read.
                Effect::Expired if state.count.is_some() => {}
                Effect::Expired => return Ok(false),
                effect => return self.applied(effect),
            }
        }
    }

    pub async fn wait(self: Arc<Self>, timeout: Option<Duration>) -> Result<()> {
        check_name(&self.identity().name)?;
        let work = async {
            let wait = SignalWait::new(&self.worker.background, self.identity(), timeout);
            wait.bound("reached zero", self.until_zero(&wait)).await
        };
        self.worker.host(work).await
    }

    async fn until_zero(&self, wait: &SignalWait<'_>) -> Result<()> {
        let mut states = wait.subscribe(self.store.clone());
        let mut awaited = wait.read(&mut states).await?;
        while awaited.count != Some(0) {
            let state = wait.read_again(&mut states).await?;
            if (state.since..state.round).contains(&awaited.round) {
                break;
            }
            if state.deleted >= awaited.round {
                return Err(self.error(ErrorKind::Deleted, "was deleted"));
            }
            // A round that was never seen to start may have been only the waiter's own record.
            if state.round != awaited.round && awaited.count.is_some() {
                return Err(self.error(ErrorKind::Lost, "expired before it reached zero"));
            }
            awaited = state;
        }
        Ok(())
    }

    fn applied(&self, effect: Effect) -> Result<bool> {
        match effect {
            Effect::Applied => Ok(true),
            Effect::Needless => Ok(false),
            Effect::Expired => Err(self.error(ErrorKind::Lost, "was never set, or has expired")),
            Effect::Late => {
                Err(self.error(ErrorKind::Unavailable, "did not confirm a change in time"))
            }
        }
    }

    fn error(&self, kind: ErrorKind, what: &str) -> Error {
        let identity = self.identity();
        Error::new(kind, format!("the latch {identity} {what}")).about(&identity.name)
    }
}
