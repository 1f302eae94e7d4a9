//! Competing for a lock on the server.

use std::mem;

use super::{
    attempt::{Attempt, AttemptStage},
    door::Retries,
    hold::Hold,
    local_queue::LocalTurn,
    wait::{Reachability, busy},
    wanted::Wanted,
};
use crate::{
    env::{self, Instant},
    store::{Answer, Ask, Grant, Wake},
    values::{Error, ErrorKind, Result},
};

/// One request's attempts at a lock.
pub(super) struct Contest<'a> {
    wanted: &'a Wanted<'a>,
    /// Dropped before the turn, so that the next task finds its release on the way.
    attempt: Attempt<'a>,
    turn: Option<LocalTurn>,
    retries: Retries<'a>,
    may_start_over: bool,
}

impl<'a> Wanted<'a> {
    fn attempt(&self) -> Result<Attempt<'a>> {
        Attempt::new(self.lock.background(), self.lock.store.clone().claim(self.terms.clone()))
    }
}

impl<'a> Contest<'a> {
    pub fn new(
        wanted: &'a Wanted<'a>,
        server: &'a Reachability,
        turn: Option<LocalTurn>,
    ) -> Result<Self> {
        let retries = Retries::new(server, wanted.wait.outage_limit(wanted.lock.background()));
        Ok(Self { wanted, attempt: wanted.attempt()?, turn, retries, may_start_over: true })
    }

    /// Asks until the lock is granted. The caller bounds the time.
    pub async fn run(&mut self) -> Result<Hold> {
        loop {
            let mut began = env::now();
            // After an outage the same claim asks again, and so finds its place or its grant.
            let request = self.attempt.doubt.request();
            let answer =
                self.attempt.claim.clone().acquire(self.wanted.wait.ask, request, began).await;
            let granted = match answer {
                Ok(Answer::Granted(grant)) => {
                    self.attempt.stage = AttemptStage::Placed;
                    Ok(grant)
                }
                Ok(Answer::Busy(_)) if self.wanted.wait.ask == Ask::Try => {
                    return Err(busy(self.wanted.lock.identity()));
                }
                Ok(Answer::Busy(pause)) => {
                    self.retries.answered();
                    self.attempt = self.wanted.attempt()?;
                    pause.await;
                    continue;
                }
                Ok(Answer::Queued(wake)) => {
                    self.attempt.stage = AttemptStage::Placed;
                    self.retries.answered();
                    let wake = wake.await;
                    // The time in the queue was no outage.
                    began = env::now();
                    match wake {
                        Wake::Granted(grant) => {
                            self.attempt.stage = AttemptStage::Offered;
                            Ok(grant)
                        }
                        Wake::AskAgain => continue,
                        Wake::Failed(error) => Err(error),
                    }
                }
                Err(error) => Err(error),
            };
            let error = match granted.and_then(|grant| self.accept(grant)) {
                Ok(hold) => return Ok(hold),
                Err(error) => error,
            };
            Box::pin(self.recover(began, error)).await?;
        }
    }

    fn accept(&mut self, grant: Grant) -> Result<Hold> {
        let Wanted { lock, terms, .. } = *self.wanted;
        let now = env::now();
        if grant.valid_until > now {
            self.retries.answered();
            return self.attempt.begin_lease(lock, grant, self.turn.take(), now);
        }
        self.attempt = self.wanted.attempt()?;
        let identity = lock.identity();
        let lease = terms.lease;
        let message =
            format!("the grant of {identity} took longer to arrive than its lease of {lease:?}");
        Err(Error::new(ErrorKind::Unavailable, message))
    }

    /// Returns when it is time to ask again, or gives back the error of an attempt that was the last.
    async fn recover(&mut self, began: Instant, error: Error) -> Result<()> {
        let background = self.wanted.lock.background();
        let waits = self.wanted.wait.ask == Ask::Wait;
        if error.spends_claim() {
            self.attempt = self.wanted.attempt()?;
            background.releases.flush(self.wanted.lock.identity()).await;
            // The master has changed under it and answers, so even a try asks once more.
            if error.is_stale_connection() && mem::take(&mut self.may_start_over) {
                return Ok(());
            }
        }
        if let Some(pause) = error.pause().filter(|_| waits) {
            self.retries.server.paused(env::now() + pause.time_left(), error);
            // It looks again now and then, as the client may have gone to another master.
            env::sleep(pause.time_left().min(background.settings.heartbeat())).await;
            return Ok(());
        }
        self.retries.after(began, error).await.inspect_err(|error| {
            if let Some(turn) = self.turn.take_if(|_| waits && error.is_outage()) {
                turn.fail_all(error);
            }
        })
    }
}
