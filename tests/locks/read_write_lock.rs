//! Readers share and a writer excludes, in order of arrival.

use futures::future::{join_all, try_join_all};
use redbaton::{ErrorKind, Guard, Mode, Owner};
use tokio::{task::yield_now, time::sleep};

use crate::common::*;

#[timed_test]
async fn readers_behind_a_writer_enter_together() {
    let Pair { a, b, server: _server } = pair().await;
    let lock = a.read_write_lock("x");
    let writer = lock.write().await.unwrap();
    let readers = [&a, &b, &a, &b, &b].map(|c| tokio::spawn(c.read_write_lock("x").read()));
    await_waiters(lock.writer(), 5).await;

    writer.unlock().await.unwrap();

    let readers = try_join_all(readers).await.unwrap();
    let readers: Vec<_> = readers.into_iter().map(Result::unwrap).collect();
    assert!(readers.iter().all(|reader| reader.is_held() && reader.token().is_none()));
    assert_eq!(lock.status().await.unwrap().holders().len(), 5);
    assert!(lock.try_write().await.unwrap().is_none());
}

#[timed_test]
async fn neither_readers_nor_writers_overtake() {
    let Pair { a, b, server: _server } = pair().await;
    let lock = a.read_write_lock("x");
    let first = lock.read().await.unwrap();
    let second = queue(lock.writer(), b.read_write_lock("x").write()).await;
    assert!(lock.try_read().await.unwrap().is_none());
    let third = queue(lock.writer(), lock.read()).await;
    let fourth = queue(lock.writer(), lock.write()).await;

    first.unlock().await.unwrap();
    second.await.unwrap().unwrap().unlock().await.unwrap();
    third.await.unwrap().unwrap().unlock().await.unwrap();
    assert!(fourth.await.unwrap().unwrap().is_held());
}

#[timed_test]
async fn a_writer_that_gives_up_lets_in_the_readers_behind_it() {
    let Pair { a, b, server: _server } = pair().await;
    let lock = a.read_write_lock("x");
    let first = lock.read().await.unwrap();
    let writer = queue(lock.writer(), b.read_write_lock("x").write()).await;
    let reader = queue(lock.writer(), lock.read()).await;

    writer.abort();

    assert!(reader.await.unwrap().unwrap().is_held() && first.is_held());
}

#[timed_test]
async fn a_writer_is_always_alone() {
    let Pair { a, b, server: _server } = pair().await;
    let (readers, writers) = (Occupancy::default(), Occupancy::default());
    join_all([&a, &b].into_iter().cycle().take(8).enumerate().map(async |(task, client)| {
        let lock = client.read_write_lock("x");
        for round in 0..20 {
            let writes = (task + round) % 4 == 0;
            let (side, own, other) = match writes {
                true => (lock.writer(), &writers, &readers),
                false => (lock.reader(), &readers, &writers),
            };
            let _guard = side.lock().await.unwrap();
            let _inside = own.enter();
            sleep(SHORT / 1000).await;
            assert_eq!(other.inside(), 0);
            yield_now().await;
        }
    }))
    .await;
    assert_eq!((writers.peak(), writers.entries(), readers.entries()), (1, 40, 120));
}

#[timed_test]
async fn a_dead_reader_is_not_kept_alive_by_a_live_one() {
    let Proxied { server, proxy, a: doomed, b } = proxied().await;
    let a = connect(&server.url()).await;
    let _dead = doomed.read_write_lock("x").read().lease(SHORT).await.unwrap();
    proxy.refuse();
    let live = a.read_write_lock("x").read().lease(SHORT).await.unwrap();
    sleep(2 * SHORT).await;

    live.unlock().await.unwrap();

    assert!(!is_busy(b.read_write_lock("x").writer()).await);
}

#[timed_test]
async fn an_owner_reads_again_past_a_waiting_writer() {
    let Pair { a, b, server: _server } = pair().await;
    let (lock, mut owner) = (a.read_write_lock("x"), Owner::new());
    let outer = lock.read().owner(&mut owner).await.unwrap();
    let writer = queue(lock.writer(), b.read_write_lock("x").write()).await;

    let inner = lock.read().owner(&mut owner).await.unwrap();

    drop((outer, inner));
    assert!(writer.await.unwrap().unwrap().is_held());
}

#[timed_test]
async fn asking_for_write_while_holding_only_read_would_deadlock() {
    let Pair { a, server: _server, .. } = pair().await;
    let (lock, mut owner) = (a.read_write_lock("x"), Owner::new());
    let read = lock.read().owner(&mut owner).await.unwrap();

    assert_eq!(failure(lock.write().owner(&mut owner).await), ErrorKind::WouldDeadlock);
    assert_eq!(failure(lock.try_write().owner(&mut owner).await), ErrorKind::WouldDeadlock);

    read.unlock().await.unwrap();
    assert!(lock.write().owner(&mut owner).await.unwrap().is_held());
}

#[timed_test]
async fn either_of_two_nested_modes_outlives_the_other() {
    let Pair { a, b, server: _server } = pair().await;
    join_all([("keeps read", Mode::Shared), ("keeps write", Mode::Exclusive)].map(
        async |(name, kept)| {
            let (lock, mut owner) = (a.read_write_lock(name), Owner::new());
            let write = Guard::from(lock.write().lease(SHORT).owner(&mut owner).await.unwrap());
            let read = lock.read().lease(SHORT).owner(&mut owner).await.unwrap();
            let (stays, goes) = if kept == Mode::Shared { (read, write) } else { (write, read) };

            goes.unlock().await.unwrap();
            sleep(SHORT * 3 / 2).await;

            assert!(stays.is_held());
            assert!(is_busy(b.read_write_lock(name).writer()).await);
            assert_eq!(is_busy(b.read_write_lock(name).reader()).await, kept == Mode::Exclusive);
        },
    ))
    .await;
}

#[timed_test]
async fn a_downgrade_lets_in_readers_and_no_writer() {
    let Pair { a, b, server: _server } = pair().await;
    let lock = b.read_write_lock("x");
    let write = a.read_write_lock("x").write().await.unwrap();
    let reader = queue(lock.writer(), lock.read()).await;
    let writer = queue(lock.writer(), lock.write()).await;

    let read = write.downgrade().await.unwrap();

    reader.await.unwrap().unwrap().unlock().await.unwrap();
    assert_eq!(read.token(), None);
    assert_eq!(lock.status().await.unwrap().waiters().len(), 1);
    read.unlock().await.unwrap();
    assert!(writer.await.unwrap().unwrap().is_held());
}

#[timed_test]
async fn a_write_held_twice_excludes_until_both_holds_give_it_up() {
    let Pair { a, b, server: _server } = pair().await;
    let (lock, mut owner) = (a.read_write_lock("x"), Owner::new());
    let outer = lock.write().owner(&mut owner).await.unwrap();
    let inner = lock.write().owner(&mut owner).await.unwrap();

    let read = inner.downgrade().await.unwrap();
    assert!(is_busy(b.read_write_lock("x").reader()).await);

    drop(outer);
    let admits_readers = async || !is_busy(b.read_write_lock("x").reader()).await;
    eventually("readers are let in", admits_readers).await;
    assert!(read.is_held() && is_busy(b.read_write_lock("x").writer()).await);
}

#[timed_test]
async fn a_reader_costs_the_server_the_same_among_ten_or_a_thousand() {
    // Checks of the master, and the renewals that a late subscription brings, would be counted too.
    let (server, a) = solo(|url| patient(url).failover_protection(false)).await;
    await_inbox(&a, &a).await;
    let lock = a.read_write_lock("x");
    let (mut readers, mut costs) = (Vec::new(), Vec::new());
    for crowd in [10, 1000] {
        readers.extend(try_join_all((readers.len()..crowd).map(|_| lock.read())).await.unwrap());
        server.run(&["CONFIG", "RESETSTAT"]);
        lock.read().await.unwrap().unlock().await.unwrap();
        assert_eq!(server.info("cmdstat_hgetall"), None);
        costs.push(server.info("total_commands_processed").unwrap().parse::<u32>().unwrap());
    }
    assert!(costs[1] <= 2 * costs[0], "{costs:?}");
}
