//! One caller's wait for a value to change: a latch's count, a condition's round, a leader.

use std::{pin::pin, sync::Arc};

use super::{
    background::Engine,
    door::Retries,
    poller::{Observe, Subscriber},
    wait::{Awaited, Reachability, Wait},
};
use crate::{
    env::Instant,
    store::{Ask, Identity},
    values::Result,
};

/// Gets the values that the client's one poller reads, changed or not.
pub(crate) struct Follower<T> {
    engine: Arc<Engine>,
    identity: Identity,
    observe: Observe<T>,
    wait: Wait,
    awaited: Awaited,
    server: Reachability,
    subscriber: Option<Subscriber<T>>,
    /// When the read that gave the last value was sent.
    pub last_read: Option<Instant>,
}

impl Engine {
    /// `change` ends the sentence of a timeout, such as "reached zero".
    pub fn follow<T>(
        self: &Arc<Self>,
        identity: &Identity,
        wait: Wait,
        change: &'static str,
        observe: Observe<T>,
    ) -> Follower<T> {
        Follower {
            engine: self.clone(),
            identity: identity.clone(),
            observe,
            wait,
            awaited: Awaited::Change(change),
            server: Reachability::default(),
            subscriber: None,
            last_read: None,
        }
    }
}

impl<T: Clone + Send + Sync + 'static> Follower<T> {
    /// The next value. The first was read after this was first called, and is never skipped.
    pub async fn next(&mut self) -> Result<T> {
        let Self { engine, identity, observe, wait, awaited, server, subscriber, last_read } = self;
        let background = &engine.background;
        engine.admit(Some(identity))?;
        background.registry.check_before(wait.last_phase)?;
        // A try gets one reading, and never waits for a change.
        if wait.ask == Ask::Try && last_read.is_some() {
            return Err(awaited.timed_out(identity));
        }
        let work = async {
            let readings =
                subscriber.get_or_insert_with(|| background.subscribe(identity, observe));
            let mut retries = Retries::new(server, wait.outage_limit(background));
            loop {
                let reading = readings.next().await;
                match reading.outcome {
                    Ok(value) => {
                        retries.answered();
                        *last_read = Some(reading.began);
                        return Ok(value);
                    }
                    Err(error) => retries.after(reading.began, error).await?,
                }
            }
        };
        engine.host(pin!(wait.bound(background, *awaited, Some(identity), server, work))).await
    }
}
