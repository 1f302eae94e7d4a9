//! Records with thousands of holders or waiters, which a version may work through in several calls.

use std::{cell::RefCell, rc::Rc};

use futures::future::{join_all, try_join_all};
use redbaton_testkit::{Proxy, eventually};
use tokio::task::{JoinSet, LocalSet};

use super::{first, second};
use crate::site::{SHORT, Site, blocked, scenarios};

const MANY: usize = 1000;

scenarios!(standalone:
    a_writer_waits_for_live_readers_and_not_for_expired_ones,
    permits_stay_exact_while_both_versions_write,
    a_release_skips_dead_waiters_and_wakes_every_reader,
    a_long_queue_keeps_its_order,
    every_holder_is_evicted,
);

/// Leaves holders that nobody renews or releases, and that expire soon.
async fn abandon(lock: impl Into<first::Lock>, count: usize) {
    let lock = lock.into();
    let guards = try_join_all((0..count).map(|_| lock.lock())).await.unwrap();
    try_join_all(guards.iter().map(|guard| guard.detach(SHORT))).await.unwrap();
}

async fn a_writer_waits_for_live_readers_and_not_for_expired_ones(site: &Site) {
    let ours = first::connect(&site.url()).await.read_write_lock(&site.name);
    let theirs = second::connect_with_heartbeats(&site.url()).await.read_write_lock(&site.name);
    let mut readers = try_join_all((0..2 * MANY).map(|_| ours.read())).await.unwrap();
    abandon(ours.reader(), MANY).await;

    second::await_holders(theirs.reader(), 2 * MANY).await;
    assert_eq!(second::listed(site).await.status().holders().len(), 2 * MANY);
    assert!(theirs.try_write().await.unwrap().is_none());

    let last = readers.swap_remove(MANY);
    try_join_all(readers.into_iter().map(first::Guard::unlock)).await.unwrap();
    let writer = blocked(theirs.write()).await;
    last.unlock().await.unwrap();

    let _writing = writer.await.unwrap().unwrap();
    assert_eq!(ours.status().await.unwrap().holders().len(), 1);
}

/// A summary that only one version keeps would go stale when the other writes.
async fn permits_stay_exact_while_both_versions_write(site: &Site) {
    const SIZE: u32 = 3 * MANY as u32;
    let ours = first::connect(&site.url()).await.semaphore(&site.name, SIZE);
    let theirs = second::connect_with_heartbeats(&site.url()).await.semaphore(&site.name, SIZE);
    let assert_available = async |expected: usize| {
        let available = [ours.available().await.unwrap(), theirs.available().await.unwrap()];
        assert_eq!(available, [expected as u32; 2]);
    };
    let their_permits = try_join_all((0..MANY).map(|_| theirs.acquire())).await.unwrap();
    let our_permits = try_join_all((0..MANY).map(|_| ours.acquire())).await.unwrap();
    assert_available(MANY).await;

    abandon(&ours, MANY).await;
    eventually("the expired permits are available", async || {
        theirs.available().await.unwrap() == MANY as u32
    })
    .await;
    assert_available(MANY).await;
    let rest = theirs.acquire_many(MANY as u32).await.unwrap();
    assert_available(0).await;
    assert!(ours.try_acquire().await.unwrap().is_none());

    try_join_all(our_permits.into_iter().map(first::Permit::unlock)).await.unwrap();
    assert_available(MANY).await;
    try_join_all(their_permits.into_iter().map(second::Permit::unlock)).await.unwrap();
    rest.unlock().await.unwrap();
    assert_available(3 * MANY).await;
}

/// The live readers send no heartbeat in the test's time, so the one release must reach them all.
async fn a_release_skips_dead_waiters_and_wakes_every_reader(site: &Site) {
    let route = site.route();
    let doomed = first::patient(&route.urls()[0]).waiter_timeout(2 * SHORT).connect().await;
    let doomed = doomed.unwrap().fair_lock(&site.name);
    let ours = first::connect(&site.url()).await.read_write_lock(&site.name);
    let theirs = second::connect(&site.url()).await.read_write_lock(&site.name);
    let writing = theirs.write().await.unwrap();

    let _dead: JoinSet<_> = (0..2 * MANY).map(|_| doomed.lock()).collect();
    second::await_waiters(theirs.writer(), 2 * MANY).await;
    let readers: JoinSet<_> = (0..2 * MANY).map(|_| ours.read()).collect();
    second::await_waiters(theirs.writer(), 4 * MANY).await;
    route.each(Proxy::refuse);
    second::await_waiters(theirs.writer(), 2 * MANY).await;

    writing.unlock().await.unwrap();

    let readers = readers.join_all().await;
    assert!(readers.iter().all(|reader| reader.as_ref().unwrap().is_held()));
    let status = theirs.status().await.unwrap();
    assert_eq!((status.holders().len(), status.waiters().len()), (2 * MANY, 0));
}

async fn a_long_queue_keeps_its_order(site: &Site) {
    const GROUPS: usize = 4;
    const GROUP: usize = MANY / 2;
    let ours = first::connect(&site.url()).await.fair_lock(&site.name);
    let theirs = second::connect(&site.url()).await.fair_lock(&site.name);
    let guard = ours.lock().await.unwrap();
    let (tasks, entered) = (LocalSet::new(), Rc::new(RefCell::new(Vec::new())));
    macro_rules! queue {
        ($lock:ident, $group:ident) => {
            for _ in 0..GROUP {
                let (request, entered) = ($lock.lock(), entered.clone());
                tasks.spawn_local(async move {
                    let guard = request.await.unwrap();
                    entered.borrow_mut().push(($group, u64::from(guard.token().unwrap())));
                    guard.unlock().await.unwrap();
                });
            }
        };
    }
    for group in 0..GROUPS {
        if group % 2 == 0 {
            queue!(theirs, group);
        } else {
            queue!(ours, group);
        }
        tasks.run_until(second::await_waiters(&theirs, (group + 1) * GROUP)).await;
    }

    guard.unlock().await.unwrap();
    tasks.await;

    let entered = entered.take();
    assert_eq!(entered.len(), GROUPS * GROUP);
    assert!(entered.is_sorted_by_key(|(group, _)| group));
    assert!(entered.is_sorted_by(|(_, earlier), (_, later)| earlier < later));
}

async fn every_holder_is_evicted(site: &Site) {
    let ours = first::connect(&site.url()).await.read_write_lock(&site.name);
    let theirs = second::connect(&site.url()).await.read_write_lock(&site.name);
    let readers = try_join_all((0..MANY).map(|_| ours.read())).await.unwrap();

    assert_eq!(theirs.force_unlock().await.unwrap().len(), MANY);

    join_all(readers.iter().map(first::Guard::lost)).await;
    assert!(ours.try_write().await.unwrap().is_some());
}
