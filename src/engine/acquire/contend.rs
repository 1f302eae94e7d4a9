//! Competing for a lock on the server.

use std::sync::Arc;

use crate::{
    engine::{
        lease::{Attempt, Hold, Turn},
        member::Member,
        worker::{Reachability, busy},
    },
    env::{self, Backoff},
    store::{Answer, Ask, Wake},
    values::{error::Result, options::Terms},
};

/// Asks until the lock is granted. The caller bounds the time.
pub(super) async fn contend(
    member: &Member,
    terms: &Arc<Terms>,
    ask: Ask,
    server: &Reachability,
    turn: Option<Turn>,
) -> Result<Hold> {
    let background = member.background();
    let fresh = || Attempt::new(background, member.store.clone().claim(terms.clone()));
    background.releases.flush(member.identity()).await;
    let (mut attempt, mut backoff) = (fresh()?, Backoff::default());
    let mut may_reconnect = ask == Ask::Try;
    loop {
        let mut began = env::now();
        let answer = attempt.claim.clone().acquire(ask, attempt.doubt.request()).await;
        let granted = match answer.map(|answer| attempt.note(answer)) {
            Ok(Answer::Granted(grant)) => Ok(grant),
            Ok(Answer::Busy(_)) if ask == Ask::Try => return Err(busy(member.identity())),
            Ok(Answer::Busy(pause)) => {
                server.answered();
                attempt = fresh()?;
                pause.await;
                continue;
            }
            Ok(Answer::Queued(wake)) => {
                server.answered();
                backoff = Backoff::default();
                let wake = wake.await;
                began = env::now();
                match wake {
                    Wake::Granted(grant) => {
                        attempt.note_offer();
                        Ok(grant)
                    }
                    Wake::AskAgain => continue,
                    Wake::Failed(error) => Err(error),
                }
            }
            Ok(Answer::Unusable(error)) | Err(error) => Err(error),
        };
        let error = match granted.map(|grant| attempt.check(grant)) {
            Ok(Ok(grant)) => {
                server.answered();
                return attempt.into_hold(member.worker(), member.kind, grant, turn);
            }
            Ok(Err(stale)) => {
                attempt = fresh()?;
                stale
            }
            Err(error) => error,
        };
        if error.is_stale_connection() && std::mem::take(&mut may_reconnect) {
            continue;
        }
        if ask == Ask::Try || !error.is_outage() {
            return Err(error);
        }
        tracing::debug!(name = ?member.identity().name, %error, "a wait met an outage");
        if server.failed(began, error.clone()) >= background.settings.outage_limit {
            turn.iter().for_each(|turn| turn.fail_all(&error));
            return Err(error);
        }
        env::sleep(backoff.pause()).await;
    }
}
