//! A request of several steps has one deadline.

use std::time::Duration;

use tokio::task::JoinHandle;

use super::scripted::{LEASE, Rig, TICK, acquire};
use crate::{
    engine::{LockSet, arrange, kind::Kind},
    env,
    store::Answer,
    values::{ErrorKind, Options},
};

const TIMEOUT: Duration = Duration::from_millis(400);
const SHORTLY_BEFORE: Duration = Duration::from_millis(390);

fn request_two(rig: &Rig) -> JoinHandle<Option<ErrorKind>> {
    let members = ["a", "b"].map(|name| rig.mutex(name).as_slice()[0].clone());
    let options = Options { timeout: Some(TIMEOUT), ..Options::default() };
    let request = acquire(LockSet::All(arrange(members.into())), options, None);
    tokio::spawn(async { request.await.err().map(|error| error.kind()) })
}

#[tokio::test(start_paused = true)]
async fn a_step_after_an_outage_gets_no_time_of_its_own() {
    let (mut rig, start) = (Rig::new(), env::now());
    let request = request_two(&rig);
    let tries = [rig.acquire().await, rig.acquire().await];
    env::sleep(SHORTLY_BEFORE).await;

    drop(tries);

    assert_eq!(request.await.unwrap(), Some(ErrorKind::Unavailable));
    assert!(env::since(start) <= TIMEOUT + TICK, "{:?}", env::since(start));
}

#[tokio::test(start_paused = true)]
async fn a_step_that_the_deadline_cuts_short_does_not_blame_a_server_that_answered() {
    let mut rig = Rig::new();
    let request = request_two(&rig);
    let [first, second] = [rig.acquire().await, rig.acquire().await];
    first.grant(LEASE);
    env::sleep(SHORTLY_BEFORE).await;

    second.answer(Answer::Busy(Box::pin(async {})));

    assert_eq!(request.await.unwrap(), Some(ErrorKind::Busy));
}

#[tokio::test(start_paused = true)]
async fn a_wait_beside_a_long_try_hears_from_the_server_itself() {
    let mut rig = Rig::new();
    let lock = rig.handles.lock("a", Kind::Red);
    let request = |timeout| {
        let options = Options { timeout: Some(timeout), ..Options::default() };
        tokio::spawn(acquire(lock.clone(), options, None))
    };
    let _try = request(Duration::ZERO);
    let _still_voting = rig.acquire().await;

    let wait = request(TIMEOUT);
    rig.acquire().await.answer(Answer::Busy(Box::pin(std::future::pending())));

    assert_eq!(wait.await.unwrap().err().map(|error| error.kind()), Some(ErrorKind::Busy));
}
