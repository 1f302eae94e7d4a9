//! The count-down latch.
//!
//! Each use of a name is a round. A change reads the latch first, which binds it to one round and gives
//! it a deadline on the server's clock, so a copy that arrives late touches nothing.

use std::time::Duration;

use super::{named_record::NamedRecord, waiting::Waiting};
use crate::{
    engine::Wait,
    redis::{reply::reply, script::script},
    values::{ClaimId, Error, ErrorKind, LEASES, Result, check_duration},
};

const DEFAULT_TTL: Duration = Duration::from_secs(24 * 60 * 60);
/// Lua's numbers are exact up to here.
const MAX_COUNT: u64 = 1 << 53;

script! {
    struct ReadLatch { client: String, info: String }
    runs "latch/read" on Record -> LatchState;
}

script! {
    struct SetLatch { id: ClaimId, deadline: Duration, count: u64, ttl: Duration }
    runs "latch/set" on Record and replicas -> Effect;
}

script! {
    struct CountDown { id: ClaimId, deadline: Duration, round: u64 }
    runs "latch/count_down" on Record and replicas -> Effect;
}

script! {
    struct DeleteLatch { id: ClaimId, deadline: Duration, round: u64 }
    runs "latch/delete" on Record and replicas -> Effect;
}

reply! {
    struct LatchState = "latch" {
        /// Every round from this one up to the present one reached zero.
        since: u64,
        round: u64,
        count: Option<u64>,
        server_time: Duration,
        /// The last round that was deleted before it reached zero, or else 0.
        deleted: u64,
    }
}

reply! {
    enum Effect {
        "set" | "counted" | "deleted" => Applied,
        /// A round was running already, or had already reached zero.
        "running" | "over" => Needless,
        "expired" => Expired,
        /// The deadline had passed, so the server no longer knows whether an earlier copy ran.
        "late" => Late,
    }
}

/// Lets processes wait until a number of things have happened. From
/// [`Client::count_down_latch`](crate::Client::count_down_latch).
///
/// A latch is *unset*, *running*, or *finished* at zero. A finished one can be set again, and any
/// becomes unset when its [`ttl`](Self::ttl) runs out. Nobody owns the count, so a engine that
/// crashes never counts down: give the wait a timeout.
///
/// ```
/// # use std::time::Duration;
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> redbaton::Result<()> {
/// # let server = redbaton_testkit::Server::start();
/// # let client = redbaton::Client::connect(server.url()).await?;
/// let latch = client.count_down_latch("import:2031");
/// latch.try_set_count(3).await?;
/// // In each of three workers:
/// latch.count_down().await?;
/// # latch.count_down().await?;
/// # latch.count_down().await?;
/// // Wherever the result is needed:
/// latch.wait().timeout(Duration::from_secs(600)).await?;
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// Any call gives [`Conflict`](crate::ErrorKind::Conflict) if the name is in use by a lock or other
/// data, and [`Unavailable`](crate::ErrorKind::Unavailable) if the server does not answer. A change
/// that too few [`replicas`](crate::ClientBuilder::replicas) acknowledge gives
/// [`NotReplicated`](crate::ErrorKind::NotReplicated): it has taken effect, but a failover can undo it.
#[derive(Clone, Debug)]
pub struct CountDownLatch {
    record: NamedRecord,
    ttl: Duration,
}

impl CountDownLatch {
    pub(crate) fn new(record: NamedRecord) -> Self {
        Self { record: record.suffixed(""), ttl: DEFAULT_TTL }
    }

    /// How long a count that this handle sets lasts, finished or not: 100 ms to 30 days. The
    /// default is 24 hours.
    #[must_use]
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl, ..self }
    }

    /// Sets the count unless the latch is running, and says whether it did. Of several callers
    /// that race, one gets `true`. A count of zero finishes the latch at once.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a count over 2^53 or a `ttl` out of range.
    pub async fn try_set_count(&self, count: u64) -> Result<bool> {
        check_duration("a latch's ttl", self.ttl, &LEASES)?;
        if count > MAX_COUNT {
            return Err(Error::invalid(format!("a count of {count} is over the limit of 2^53")));
        }
        let state = self.read().await?;
        if state.count.is_some_and(|count| count > 0) {
            return Ok(false);
        }
        let set = SetLatch {
            id: self.request_id(),
            deadline: self.deadline(&state),
            count,
            ttl: self.ttl,
        };
        self.was_applied(self.record.call_durably(set).await?)
    }

    /// Takes one from the count, and at zero wakes every waiter. On a finished latch it does nothing.
    ///
    /// However often the request is re-sent, and however late it arrives, it counts once at most,
    /// and never against a later use of the name.
    ///
    /// # Errors
    ///
    /// [`Lost`](crate::ErrorKind::Lost) if the latch is unset. After
    /// [`Unavailable`](crate::ErrorKind::Unavailable) it may or may not have counted, and calling
    /// again is a second count-down, unless the error [`is_retryable`](crate::Error::is_retryable).
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, it may or may not have counted.
    pub async fn count_down(&self) -> Result<()> {
        let state = self.read().await?;
        let effect = match state.count {
            None => Ok(Effect::Expired),
            Some(0) => Ok(Effect::Needless),
            Some(_) => {
                let deadline = self.deadline(&state);
                self.record
                    .call_durably(CountDown { id: self.request_id(), deadline, round: state.round })
                    .await
            }
        };
        effect.and_then(|effect| self.was_applied(effect)).map(drop).map_err(Error::after_work)
    }

    /// Makes the latch unset, and says whether it was set. Its waiters get
    /// [`Deleted`](crate::ErrorKind::Deleted), unless it had reached zero.
    pub async fn delete(&self) -> Result<bool> {
        loop {
            let state = self.read().await?;
            let deadline = self.deadline(&state);
            let delete = DeleteLatch { id: self.request_id(), deadline, round: state.round };
            match self.record.call_durably(delete).await? {
                // Another round has begun since the read.
                Effect::Expired if state.count.is_some() => {}
                Effect::Expired => return Ok(false),
                effect => return self.was_applied(effect),
            }
        }
    }

    /// The count: `Some(0)` for a finished latch, and `None` for one that is unset.
    pub async fn count(&self) -> Result<Option<u64>> {
        Ok(self.read().await?.count)
    }

    /// Waits until the count is zero, even if the latch is set again before the waiter hears of it.
    /// A wait for an unset latch goes on until it has been set and has finished.
    ///
    /// # Errors
    ///
    /// - [`Busy`](crate::ErrorKind::Busy) when the [`timeout`](Waiting::timeout) runs out.
    /// - [`Lost`](crate::ErrorKind::Lost) if the latch was running and expired, or its key was removed.
    /// - [`Deleted`](crate::ErrorKind::Deleted) after a [`delete`](Self::delete).
    /// - [`Unavailable`](crate::ErrorKind::Unavailable) when the server is unreachable at the
    ///   timeout, or for the client's [`outage_limit`](crate::ClientBuilder::outage_limit).
    ///
    /// # Cancel safety
    ///
    /// Drop it at any point: waiting does not change the count.
    pub fn wait(&self) -> Waiting {
        let this = self.clone();
        Waiting::new(&self.record.identity.name, "latch", |wait| this.until_zero(wait))
    }

    async fn until_zero(self, wait: Wait) -> Result<()> {
        let watch =
            ReadLatch { client: self.record.server.client.word(), info: self.record.info() };
        let mut states = self.record.follow(watch, |_| Duration::MAX, wait, "reached zero");
        let mut awaited = states.next().await?;
        while awaited.count != Some(0) {
            let state = states.next().await?;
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

    async fn read(&self) -> Result<LatchState> {
        self.record.call(ReadLatch { client: String::new(), info: String::new() }).await
    }

    fn request_id(&self) -> ClaimId {
        self.record.server.client.next_id()
    }

    fn deadline(&self, state: &LatchState) -> Duration {
        state.server_time + self.record.server.settings.repeat_window()
    }

    fn was_applied(&self, effect: Effect) -> Result<bool> {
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
        let identity = &self.record.identity;
        Error::new(kind, format!("the latch {identity} {what}")).about(&identity.name)
    }
}
