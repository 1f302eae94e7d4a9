//! Competing for a lock on the server.

use std::{mem, sync::Arc};

use super::{
    attempt::{Attempt, AttemptStage},
    door::Retries,
    hold::Hold,
    local_queue::LocalTurn,
    named_lock::NamedLock,
    wait::{Reachability, Wait, busy},
};
use crate::{
    env,
    store::{Answer, Ask, Wake},
    values::{Error, ErrorKind, Result, Terms},
};

/// Asks until the lock is granted. The caller bounds the time.
pub(super) async fn contend(
    lock: &NamedLock,
    terms: &Arc<Terms>,
    wait: Wait,
    server: &Reachability,
    turn: Option<LocalTurn>,
) -> Result<Hold> {
    let background = lock.background();
    let new_attempt = || Attempt::new(background, lock.store.clone().claim(terms.clone()));
    background.releases.flush(lock.identity()).await;
    let mut attempt = new_attempt()?;
    let mut retries = Retries::new(server, wait.outage_limit(background));
    let mut may_start_over = true;
    loop {
        let mut began = env::now();
        // After an outage the same claim asks again, and so finds its place or its grant.
        let request = attempt.doubt.request();
        let granted = match attempt.claim.clone().acquire(wait.ask, request, began).await {
            Ok(Answer::Granted(grant)) => {
                attempt.stage = AttemptStage::Placed;
                Ok(grant)
            }
            Ok(Answer::Busy(_)) if wait.ask == Ask::Try => return Err(busy(lock.identity())),
            Ok(Answer::Busy(pause)) => {
                retries.answered();
                attempt = new_attempt()?;
                pause.await;
                continue;
            }
            Ok(Answer::Queued(wake)) => {
                attempt.stage = AttemptStage::Placed;
                retries.answered();
                let wake = wake.await;
                // The time in the queue was no outage.
                began = env::now();
                match wake {
                    Wake::Granted(grant) => {
                        attempt.stage = AttemptStage::Offered;
                        Ok(grant)
                    }
                    Wake::AskAgain => continue,
                    Wake::Failed(error) => Err(error),
                }
            }
            Err(error) => Err(error),
        };
        let now = env::now();
        let error = match granted {
            Ok(grant) if grant.valid_until > now => {
                retries.answered();
                return attempt.into_hold(lock, grant, turn, now);
            }
            Ok(_) => {
                attempt = new_attempt()?;
                let identity = lock.identity();
                let lease = terms.lease;
                let message = format!(
                    "the grant of {identity} took longer to arrive than its lease of {lease:?}"
                );
                Error::new(ErrorKind::Unavailable, message)
            }
            Err(error) => error,
        };
        if error.spends_claim() {
            attempt = new_attempt()?;
            background.releases.flush(lock.identity()).await;
            // The master has changed under it and answers, so even a try asks once more.
            if error.is_stale_connection() && mem::take(&mut may_start_over) {
                continue;
            }
        }
        if let Some(pause) = error.pause().filter(|_| wait.ask == Ask::Wait) {
            server.paused(env::now() + pause.time_left(), error);
            // It looks again now and then, as the client may have gone to another master.
            env::sleep(pause.time_left().min(background.settings.heartbeat())).await;
            continue;
        }
        if let Err(error) = retries.after(began, error).await {
            if let Some(turn) = turn.filter(|_| wait.ask == Ask::Wait && error.is_outage()) {
                turn.fail_all(&error);
            }
            return Err(error);
        }
    }
}
