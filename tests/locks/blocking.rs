//! Use without an async runtime.

use std::thread;

use redbaton::{Client, ErrorKind};
use redbaton_testkit::{Occupancy, PATIENCE, Server};

use crate::common::*;

#[test]
fn plain_threads_exclude_each_other() {
    let server = Server::start();
    let clients = [(); 2].map(|()| patient(&server.url()).connect_blocking().unwrap());
    let room = Occupancy::default();
    thread::scope(|scope| {
        for client in clients.iter().cycle().take(6) {
            scope.spawn(|| {
                for _ in 0..20 {
                    let guard = client.mutex("x").lock().timeout(PATIENCE).wait().unwrap();
                    let inside = room.enter();
                    thread::sleep(SHORT / 1000);
                    drop(inside);
                    guard.unlock_blocking().unwrap();
                }
            });
        }
    });
    assert_eq!((room.peak(), room.entries()), (1, 120));
}

#[test]
fn a_hold_is_renewed_while_a_blocking_wait_times_out() {
    let server = Server::start();
    let (a, b) = (Client::connect_blocking(server.url()), Client::connect_blocking(server.url()));
    let (a, b) = (a.unwrap().fair_lock("x"), b.unwrap().fair_lock("x"));
    let guard = a.lock().lease(SHORT).wait().unwrap();

    assert_eq!(failure(b.lock().timeout(2 * SHORT).wait()), ErrorKind::Busy);

    assert!(b.try_lock().wait().unwrap().is_none());
    guard.unlock_blocking().unwrap();
}

#[test]
fn blocking_in_async_code_is_an_error_and_leaks_nothing() {
    run(async {
        let Pair { a, b, server } = pair().await;
        assert_invalid(Client::connect_blocking(server.url()), "async");
        assert_invalid(a.mutex("x").lock().wait(), "async");
        assert_invalid(a.mutex("x").lock().await.unwrap().unlock_blocking(), "async");
        assert!(b.mutex("x").lock().await.unwrap().is_held());
    });
}

#[test]
fn a_client_outlives_the_runtime_that_connected_it() {
    let server = Server::start();
    let mut held = None;
    run(async {
        let client = connect(&server.url()).await;
        held = Some((client.mutex("x").lock().await.unwrap(), client));
    });
    let (guard, client) = held.unwrap();

    guard.unlock_blocking().unwrap();

    assert!(client.mutex("x").try_lock().wait().unwrap().is_some());
}
