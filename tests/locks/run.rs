//! `Request::run`: work that never started, was interrupted or has finished.

use std::future::pending;

use redbaton::{ErrorKind, Loss, MultiLock, Owner, Run};

use crate::common::*;

#[timed_test]
async fn finished_work_gives_its_output_and_frees_the_lock() {
    let Pair { a, b, server: _server } = pair().await;
    let rival = b.clone();
    let work = async move |_: &_| is_busy(rival.mutex("x")).await;

    let run = tokio::spawn(a.mutex("x").lock().run(work)).await.unwrap().unwrap();

    assert_eq!(run, Run::Finished { output: true, loss: None });
    assert!(!is_busy(b.mutex("x")).await);
}

#[timed_test]
async fn the_work_gets_its_own_kind_of_guard() {
    let Pair { a, server: _server, .. } = pair().await;
    let permits = a.semaphore("x", 3).acquire_many(2).run(async |permit| permit.count());
    assert_eq!(permits.await.unwrap(), Run::Finished { output: 2, loss: None });
    let mut owner = Owner::new();
    let tried = a.reentrant_lock("y").try_lock(&mut owner).run(async |guard| guard.is_held());
    assert_eq!(tried.await.unwrap(), Some(Run::Finished { output: true, loss: None }));
}

#[timed_test]
async fn work_never_starts_without_the_lock() {
    let Pair { a, b, server: _server } = pair().await;
    let _theirs = b.mutex("x").lock().await.unwrap();

    let waited = a.mutex("x").lock().timeout(SHORT / 100).run(async |_| panic!("it ran")).await;
    let tried = a.mutex("x").try_lock().run(async |_| panic!("it ran")).await;

    assert!(waited.unwrap_err().is_retryable());
    assert!(tried.unwrap().is_none());
}

#[timed_test]
async fn a_loss_interrupts_the_work() {
    let Pair { a, b, server: _server } = pair().await;
    let run = a.mutex("x").lock().run(async |_| {
        b.mutex("x").force_unlock().await.unwrap();
        pending::<()>().await;
    });
    assert_eq!(run.await.unwrap(), Run::Interrupted(Loss::Revoked));
}

#[timed_test]
async fn work_that_finishes_after_a_loss_keeps_its_output() {
    let Pair { a, server, .. } = pair().await;
    let expired = a.mutex("x").lock().fixed_lease(SHORT).run(async |guard| {
        eventually_blocking("the lease ends", || !guard.is_held());
        "paid"
    });
    let loss = Some(Loss::Expired);
    assert_eq!(expired.await.unwrap(), Run::Finished { output: "paid", loss });

    let forgotten = a.mutex("y").lock().run(async |_| server.run(&["DEL", "redbaton:{y}"]));
    let loss = Some(Loss::Revoked);
    assert_eq!(forgotten.await.unwrap(), Run::Finished { output: (), loss });
}

#[timed_test]
async fn a_retry_loop_does_not_repeat_work_whose_release_failed() {
    let Proxied { server: _server, proxy, a, b } =
        proxied_with(|it| it.outage_limit(SHORT / 10)).await;

    let run = a.mutex("x").lock().run(async |_| proxy.refuse()).await;

    assert_eq!(run.unwrap(), Run::Finished { output: (), loss: None });
    proxy.heal();
    assert!(b.mutex("x").lock().await.unwrap().is_held());
}

#[test]
fn blocking_work_has_the_same_results() {
    let server = Server::start();
    let lock = patient(&server.url()).connect_blocking().unwrap().mutex("x");

    let nested = lock.lock().run_blocking(|_| lock.try_lock().run_blocking(|_| ()).unwrap());
    let forgotten = lock.lock().run_blocking(|_| server.run(&["DEL", "redbaton:{x}"]));

    assert_eq!(nested.unwrap(), Run::Finished { output: None, loss: None });
    assert_eq!(forgotten.unwrap(), Run::Finished { output: (), loss: Some(Loss::Revoked) });
}

#[timed_test]
async fn a_token_that_is_required_is_there_or_an_error() {
    let Pair { a, server: _server, .. } = pair().await;
    let writer = a.mutex("x").lock().await.unwrap();
    let reader = a.read_write_lock("y").read().await.unwrap();
    let multi = a.multi_lock(["p", "q"]).lock().await.unwrap();

    assert_eq!(writer.require_token().ok(), writer.token());
    assert_eq!(Some(multi.require_token_for("q").unwrap()), multi.token_for("q"));
    assert_invalid(reader.require_token(), "exclusive hold");
    assert_invalid(multi.require_token(), "require_token_for");
    assert_eq!(failure(multi.require_token_for("x")), ErrorKind::InvalidInput);
}

#[timed_test]
async fn work_that_detaches_its_guard_finishes_with_the_ticket() {
    let Pair { a, b, server: _server } = pair().await;

    let run = a.mutex("x").lock().run(async |guard| guard.detach(NEVER).await).await.unwrap();

    let Run::Finished { output: Ok(ticket), loss: Some(Loss::Detached) } = run else {
        panic!("{run:?}");
    };
    assert!(is_busy(b.mutex("x")).await);
    b.resume(&ticket).await.unwrap().unlock().await.unwrap();
}

#[timed_test]
async fn one_members_failed_release_does_not_hide_anothers_loss() {
    let Proxied { server, proxy, a, b } = proxied_with(|it| it.outage_limit(SHORT / 100)).await;
    let both = MultiLock::new([a.mutex("x"), b.mutex("y")]);
    // Once subscribed, the client has no reason to look at its hold before the release.
    await_inbox(&b, &connect(&server.url()).await).await;

    let run = both.lock().run(async |_| {
        proxy.refuse();
        server.run(&["DEL", "redbaton:{y}"]);
    });

    assert_eq!(run.await.unwrap(), Run::Finished { output: (), loss: Some(Loss::Revoked) });
}
