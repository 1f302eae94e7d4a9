//! Shutting down while locks are held.

use std::time::Duration;

use futures::FutureExt;
use redbaton::{Client, ErrorKind, Loss, Outcome, Owner, Run};

use crate::common::*;

#[timed_test]
async fn waiters_leave_and_a_holder_finishes() {
    let Pair { a, b, server: _server } = pair().await;
    let mut owner = Owner::new();
    let guard = a.reentrant_lock("held").lock(&mut owner).await.unwrap();
    let _theirs = b.fair_lock("wanted").lock().await.unwrap();
    let local = tokio::spawn(a.mutex("held").lock());
    let waiter = queue(b.fair_lock("wanted"), a.fair_lock("wanted").lock()).await;

    let client = a.clone();
    let drain = tokio::spawn(async move { client.drain(NEVER).await });

    assert_eq!(failure(waiter.await.unwrap()), ErrorKind::Closed);
    assert_eq!(failure(local.await.unwrap()), ErrorKind::Closed);
    await_waiters(b.fair_lock("wanted"), 0).await;
    assert_eq!(failure(a.mutex("new").try_lock().await), ErrorKind::Closed);
    a.reentrant_lock("held").lock(&mut owner).await.unwrap().unlock().await.unwrap();
    guard.extend(NEVER).await.unwrap();
    assert!(!drain.is_finished() && is_busy(b.mutex("held")).await);
    guard.unlock().await.unwrap();
    drain.await.unwrap().unwrap();
    assert_eq!(failure(a.mutex("held").status().await), ErrorKind::Closed);
}

#[timed_test]
async fn a_holder_that_overstays_is_closed() {
    let Pair { a, b, server: _server } = pair().await;
    let guard = a.mutex("x").lock().await.unwrap();

    assert_eq!(failure(a.drain(SHORT / 20).await), ErrorKind::Busy);

    assert_eq!(guard.loss(), Some(Loss::Closed));
    assert!(!is_busy(b.mutex("x")).await);
}

#[timed_test]
async fn an_idle_client_needs_no_time() {
    let Pair { a, server: _server, .. } = pair().await;
    a.mutex("x").lock().await.unwrap().unlock().await.unwrap();
    a.drain(Duration::ZERO).await.unwrap();
}

#[timed_test]
async fn the_last_hold_can_be_detached() {
    let Pair { a, b, server: _server } = pair().await;
    let guard = a.mutex("x").lock().await.unwrap();

    let (drained, ticket) = tokio::join!(biased; a.drain(NEVER), guard.detach(NEVER));

    drained.unwrap();
    assert!(is_busy(b.mutex("x")).await);
    assert!(b.resume(&ticket.unwrap()).await.unwrap().is_held());
}

#[timed_test]
async fn a_multi_lock_that_has_lost_a_member_frees_the_others_and_stalls_no_drain() {
    let Pair { a, b, server: _server } = pair().await;
    let mut owner = Owner::new();
    let outer = a.mutex("z").lock().owner(&mut owner).await.unwrap();
    let guard = a.multi_lock(["x", "y", "z"]).lock().owner(&mut owner).await.unwrap();

    b.mutex("y").force_unlock().await.unwrap();

    assert!(b.mutex("x").lock().await.unwrap().is_held());
    guard.lost().await;
    assert!(!guard.is_held());
    outer.unlock().await.unwrap();
    a.drain(NEVER).await.unwrap();
    let error = guard.unlock().await.unwrap_err();
    assert_eq!((error.name(), error.loss()), (Some("y"), Some(Loss::Revoked)));
}

#[timed_test]
async fn an_owner_that_holds_something_goes_on_acquiring() {
    let Pair { a, b, server: _server } = pair().await;
    let mut payer = Owner::new();
    let order = a.mutex("order").lock().owner(&mut payer).await.unwrap();
    let theirs = b.mutex("account").lock().await.unwrap();
    // It is ahead of the payer in the client's own queue.
    let stranger = queue(b.mutex("account"), a.mutex("account").lock()).await;

    let payment = async {
        let account = a.mutex("account").lock().owner(&mut payer).await?;
        let permit = a.semaphore("gateway", 1).acquire().owner(&mut payer).await?;
        let both = a.multi_lock(["x", "y"]).lock().owner(&mut payer).await?;
        assert!(order.is_held() && account.is_held() && permit.is_held() && both.is_held());
        order.unlock().await
    };
    let rival = async {
        assert_eq!(failure(stranger.await.unwrap()), ErrorKind::Closed);
        theirs.unlock().await
    };

    tokio::try_join!(biased; payment, a.drain(NEVER), rival).unwrap();
}

#[timed_test]
async fn scoped_work_and_a_job_can_take_more_locks() {
    let Pair { a, b, server: _server } = pair().await;
    let take_more = async |client: &Client| {
        let draining = client.clone();
        let drain = tokio::spawn(async move { draining.drain(NEVER).await });
        client.draining().await;
        let stranger = tokio::spawn(client.mutex("other").lock());
        assert_eq!(failure(stranger.await.unwrap()), ErrorKind::Closed);
        client.mutex("inner").lock().await?.unlock().await.map(|()| drain)
    };

    let run = a.mutex("order").lock().run(async |_| take_more(&a).await).await.unwrap();
    let Run::Finished { output, .. } = run else { panic!("{run:?}") };
    output.unwrap().await.unwrap().unwrap();

    let job = b.once("job").remember(NEVER).run(take_more(&b)).await.unwrap();
    let Outcome::Ran(drain) = job else { panic!("{job:?}") };
    drain.await.unwrap().unwrap();
}

#[test]
fn blocking_work_can_take_more_locks() {
    let server = Server::start();
    let client = Client::connect_blocking(server.url()).unwrap();
    std::thread::scope(|scope| {
        let work = |_: &_| {
            scope.spawn(|| run(async { client.drain(NEVER).await.unwrap() }));
            eventually_blocking("it drains", || client.is_draining());
            client.mutex("inner").lock().wait()?.unlock_blocking()
        };

        let run = client.mutex("order").lock().run_blocking(work).unwrap();

        assert!(matches!(run, Run::Finished { output: Ok(()), .. }), "{run:?}");
    });
}

#[timed_test]
async fn an_owner_whose_holds_have_ended_is_refused() {
    let Pair { a, b, server: _server } = pair().await;
    let [mut idle, mut evicted] = [Owner::new(), Owner::new()];
    a.mutex("done").lock().owner(&mut idle).await.unwrap().unlock().await.unwrap();
    let lost = a.mutex("forced").lock().owner(&mut evicted).await.unwrap();
    b.mutex("forced").force_unlock().await.unwrap();
    lost.lost().await;
    let guard = a.mutex("held").lock().await.unwrap();

    let (drained, ()) = tokio::join!(biased; a.drain(NEVER), async {
        for owner in [&mut idle, &mut evicted] {
            assert_eq!(failure(a.mutex("new").lock().owner(owner).await), ErrorKind::Closed);
        }
        drop(guard);
    });

    drained.unwrap();
}

#[timed_test]
async fn the_deadline_ends_an_owners_wait_and_frees_what_it_holds() {
    let Pair { a, b, server: _server } = pair().await;
    let mut owner = Owner::new();
    let guard = a.mutex("order").lock().owner(&mut owner).await.unwrap();
    let _theirs = b.mutex("account").lock().await.unwrap();

    let wait = async {
        let outcome = a.mutex("account").lock().owner(&mut owner).await;
        (failure(outcome), guard.loss())
    };
    let (ended, drained) = tokio::join!(biased; wait, a.drain(SHORT / 20));

    assert_eq!(ended, (ErrorKind::Closed, Some(Loss::Closed)));
    assert_eq!(failure(drained), ErrorKind::Busy);
    assert!(!is_busy(b.mutex("order")).await);
    await_waiters(b.mutex("account"), 0).await;
}

#[timed_test]
async fn an_upgradable_reader_can_still_write() {
    let Pair { a, server: _server, .. } = pair().await;
    let reading = a.read_write_lock("x").upgradable_read().await.unwrap();

    let work = async {
        reading.upgrade().await?.unlock().await?;
        reading.unlock().await
    };

    tokio::try_join!(biased; a.drain(NEVER), work).unwrap();
}

#[timed_test]
async fn draining_resolves_once_a_drain_or_a_close_has_begun() {
    let Pair { a, b, server: _server } = pair().await;
    let guard = a.mutex("x").lock().await.unwrap();
    assert!(!a.is_draining() && a.draining().now_or_never().is_none());

    let work = async {
        a.draining().await;
        assert!(a.is_draining() && guard.is_held() && !b.is_draining());
        guard.unlock().await
    };
    tokio::try_join!(biased; work, a.drain(NEVER)).unwrap();

    let closing = tokio::spawn(b.draining());
    b.close().await.unwrap();
    closing.await.unwrap();
}
