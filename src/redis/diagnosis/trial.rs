//! Taking a real lock and handing it on, since only that shows that locks work.

use std::{sync::Arc, time::Duration};

use crate::{
    env,
    redis::native::NativeLock,
    store::{Answer, Ask, Claim, Doubt, LockStore, ReleaseArgs, Wake},
    values::{Error, ErrorKind, Result, Terms},
};

/// How long a waiter took to hear of a release, or `None` if it had not heard within `patience`.
pub(super) async fn time_hand_off(
    lock: &Arc<NativeLock>,
    terms: &Terms,
    patience: Duration,
) -> Result<Option<Duration>> {
    let mut time = None;
    // The first round may be slowed by subscribing and by loading scripts.
    for _ in 0..2 {
        let [holder, waiter] = [(); 2].map(|()| lock.clone().claim(terms.clone().into()));
        let outcome = hand_off(&holder, &waiter, patience).await;
        let released = waiter.release(ReleaseArgs::default()).await;
        if outcome.is_err() {
            let _ = holder.release(ReleaseArgs::default()).await;
        }
        time = outcome?;
        released?;
    }
    Ok(time)
}

async fn hand_off(
    holder: &Arc<dyn Claim>,
    waiter: &Arc<dyn Claim>,
    patience: Duration,
) -> Result<Option<Duration>> {
    let wrong = |what: &str| Err(Error::new(ErrorKind::Server, what));
    match holder.clone().acquire(Ask::Try, Doubt::default().request(), env::now()).await? {
        Answer::Granted(_) => {}
        _ => return wrong("a free lock was not granted"),
    }
    let wake =
        match waiter.clone().acquire(Ask::Wait, Doubt::default().request(), env::now()).await? {
            Answer::Queued(wake) => wake,
            _ => return wrong("a held lock did not make a second caller wait"),
        };
    let start = env::now();
    holder.release(ReleaseArgs::default()).await?;
    match env::timeout(patience, wake).await {
        Ok(Wake::Failed(error)) => Err(error),
        // With replicas, a waiter that hears of its grant asks again to have it acknowledged.
        Ok(Wake::Granted(_) | Wake::AskAgain) => Ok(Some(env::since(start))),
        Err(_) => Ok(None),
    }
}
