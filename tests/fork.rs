//! What a forked child can do with its parent's client. Forking needs a binary with one test.

#[path = "locks/calls.rs"]
#[expect(dead_code, reason = "the other checks are in tests/locks")]
mod calls;

use std::{fmt::Debug, time::Duration};

use futures::{FutureExt, executor::block_on};
use redbaton::{Client, ErrorKind, Lock, Quorum, Result};
use redbaton_testkit::{Server, in_forked_child};

#[track_caller]
fn assert_refused<T: Debug>(call: impl Future<Output = Result<T>>) {
    let error = call.now_or_never().expect("the refusal comes at once").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Closed);
    assert!(error.to_string().contains("fork"), "{error}");
}

#[test]
fn a_forked_child_leaves_its_parents_client_alone() {
    a_child_neither_uses_nor_releases_what_its_parent_holds();
    a_child_of_a_busy_parent_gets_rid_of_its_waits();
}

/// The parent's other threads often have one of the client's mutexes at the moment of a fork.
fn a_child_of_a_busy_parent_gets_rid_of_its_waits() {
    let server = Server::start();
    let client = Client::connect_blocking(server.url()).unwrap();
    let lock = client.mutex("held");
    let _guard = lock.lock().wait().unwrap();
    let mut waits = [lock.lock(), lock.lock()];
    for wait in &mut waits {
        assert!(wait.now_or_never().is_none());
    }
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.spawn(async move {
        loop {
            assert!(lock.lock().now_or_never().is_none());
            tokio::task::coop::consume_budget().await;
        }
    });

    for _ in 0..200 {
        waits = in_forked_child(waits, |[polled, dropped]| {
            assert_refused(polled);
            drop(dropped);
        });
    }
}

fn a_child_neither_uses_nor_releases_what_its_parent_holds() {
    let server = Server::start();
    let connect = || Client::connect_blocking(server.url()).unwrap();
    let locks = |client: &Client| -> Vec<Lock> {
        vec![
            client.mutex("mutex").into(),
            client.semaphore("semaphore", 1).into(),
            client.multi_lock(["x", "y"]).into(),
            client.simple_lock("simple").into(),
            Quorum::new([client.clone()]).unwrap().red_lock("red").into(),
        ]
    };
    let assert_taken = |client: &Client| {
        for lock in locks(client) {
            assert!(lock.try_lock().wait().unwrap().is_none(), "{lock:?}");
        }
    };
    let client = connect();
    let held = locks(&client);
    let guards: Vec<_> = held.iter().map(|lock| lock.lock().wait().unwrap()).collect();

    let prepare = |(number, call): (usize, calls::Call)| {
        block_on((call.prepare)(client.clone(), number.to_string(), Duration::MAX)).unwrap()
    };
    let prepared: Vec<_> = calls::calls().into_iter().enumerate().map(prepare).collect();

    let state = (client, held, guards, prepared);
    let (client, _, guards, _) = in_forked_child(state, |(client, held, guards, prepared)| {
        for call in prepared {
            assert_refused(call);
        }
        for (lock, guard) in held.iter().zip(&guards) {
            assert!(!guard.is_held());
            assert!(guard.lost().now_or_never().is_some());
            assert!(block_on(guard.run(async {})).is_err());
            assert_refused(guard.extend(Duration::from_secs(1)));
            assert_refused(lock.lock());
            assert_refused(lock.force_unlock());
        }
        assert_refused(client.close());
        drop((client, held, guards));

        let own = connect();
        assert_taken(&own);
        let lock = own.mutex("child");
        let guard = lock.lock().wait().unwrap();
        assert_eq!(block_on(lock.status()).unwrap().holders()[0].pid(), Some(std::process::id()));
        guard.unlock_blocking().unwrap();
    });

    assert_taken(&connect());
    for guard in guards {
        guard.unlock_blocking().unwrap();
    }
    client.mutex("child").try_lock().wait().unwrap().unwrap().unlock_blocking().unwrap();
}
