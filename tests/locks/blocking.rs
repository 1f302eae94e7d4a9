//! Use without an async runtime.

use std::thread;

use redbaton::{Client, ErrorKind, Outcome, block_on};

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
fn a_local_task_needs_no_runtime() {
    let server = Server::start();
    let client = Client::connect_blocking(server.url()).unwrap();
    let tasks = tokio::task::LocalSet::new();
    let task = tasks.spawn_local(async move { client.mutex("x").lock().await?.unlock().await });
    futures::executor::block_on(tasks.run_until(task)).unwrap().unwrap();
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

#[timed_test]
async fn blocking_in_async_code_is_an_error_and_leaks_nothing() {
    let Pair { a, b, server } = pair().await;
    assert_invalid(Client::connect_blocking(server.url()), "async");
    assert_invalid(a.mutex("x").lock().wait(), "async");
    assert_invalid(a.mutex("x").lock().await.unwrap().unlock_blocking(), "async");
    assert!(b.mutex("x").lock().await.unwrap().is_held());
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

fn every_kind_of_wait(url: &str, name: &str) {
    let client = patient(url).connect_blocking().unwrap();
    let (mutex, latch) = (client.mutex(name), client.count_down_latch(format!("{name}:latch")));
    let (changed, guard) = (mutex.condition("changed"), mutex.lock().wait().unwrap());
    assert!(block_on(latch.try_set_count(1)).unwrap());
    thread::scope(|scope| {
        scope.spawn(|| {
            let _guard = mutex.lock().wait().unwrap();
            block_on(changed.notify_all()).unwrap();
            block_on(latch.count_down()).unwrap();
        });
        changed.wait(guard).wait().unwrap().unlock_blocking().unwrap();
        latch.wait().timeout(PATIENCE).wait().unwrap();
    });
    client.rate_limiter(format!("{name}:rate"), 1, SHORT).acquire().wait().unwrap();
    let leadership = client.election(format!("{name}:leader")).campaign("me").wait().unwrap();
    block_on(leadership.resign()).unwrap();
    let once = client.once(format!("{name}:once"));
    let run = || once.run_blocking(|guard| Ok::<_, ()>(guard.is_held())).unwrap();
    assert_eq!([run(), run()], [Outcome::Ran(true), Outcome::Done]);
}

#[tokio::test]
async fn every_wait_works_inside_spawn_blocking() {
    let server = Server::start();
    tokio::task::spawn_blocking(move || every_kind_of_wait(&server.url(), "x")).await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_worker_thread_may_block_only_in_block_in_place() {
    let server = Server::start();
    let task = async move {
        assert_invalid(block_on(connect(&server.url()).await.mutex("x").status()), "async");
        tokio::task::block_in_place(|| every_kind_of_wait(&server.url(), "x"));
    };
    tokio::spawn(task).await.unwrap();
}
