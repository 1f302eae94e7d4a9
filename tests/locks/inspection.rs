//! `status` and `force_unlock`.

use redbaton::{ErrorKind, Mode};

use crate::common::*;

#[timed_test]
async fn status_describes_the_holder_and_the_waiters_in_order() {
    let Pair { a, b, server: _server } = pair().await;
    let guard = a.fair_lock("x").lock().label("billing").await.unwrap();
    let _writer = queue(a.fair_lock("x"), b.fair_lock("x").lock().label("first")).await;
    let _reader = queue(a.fair_lock("x"), b.read_write_lock("x").read()).await;

    let status = b.fair_lock("x").status().await.unwrap();

    let [holder] = status.holders() else { panic!("{status:?}") };
    assert_eq!(holder.host(), gethostname::gethostname().to_str());
    assert_eq!(holder.pid(), Some(std::process::id()));
    assert_eq!((holder.label(), holder.mode()), (Some("billing"), Mode::Exclusive));
    assert_eq!((holder.hold_count(), holder.token()), (1, guard.token()));
    let lease = holder.held_for().unwrap() + holder.time_left().unwrap();
    assert!(lease.abs_diff(NEVER) < SHORT, "{lease:?}");
    let waiters: Vec<_> = status.waiters().iter().map(|w| (w.label(), w.mode())).collect();
    assert_eq!(waiters, [(Some("first"), Mode::Exclusive), (None, Mode::Shared)]);
}

#[timed_test]
async fn inspecting_a_free_lock_finds_and_writes_nothing() {
    let Pair { a, server, .. } = pair().await;
    let status = a.mutex("x").status().await.unwrap();
    assert!(status.holders().is_empty() && status.waiters().is_empty());
    assert!(a.mutex("x").force_unlock().await.unwrap().is_empty());
    assert!(server.keys().is_empty());
}

#[timed_test]
async fn a_forced_unlock_tells_the_holder_at_once_and_lets_in_the_next() {
    let Pair { a, b, server: _server } = pair().await;
    let old = a.mutex("x").lock().label("stuck").await.unwrap();
    let waiter = queue(b.mutex("x"), b.mutex("x").lock()).await;

    let evicted = b.mutex("x").force_unlock().await.unwrap();

    assert_eq!(evicted.iter().map(|holder| holder.label()).collect::<Vec<_>>(), [Some("stuck")]);
    old.lost().await;
    assert!(!old.is_held());
    let new = waiter.await.unwrap().unwrap();
    assert!(new.token() > old.token());
    assert_eq!(failure(old.unlock().await), ErrorKind::Lost);
    new.unlock().await.unwrap();
}

#[timed_test]
async fn a_holder_that_missed_its_eviction_hears_of_it_when_it_unlocks() {
    let Pair { a, b, server } = pair().await;
    server.run(&["ACL", "SETUSER", "default", "-publish"]);
    let guard = a.mutex("x").lock().await.unwrap();

    b.mutex("x").force_unlock().await.unwrap();

    assert_eq!(failure(guard.unlock().await), ErrorKind::Lost);
}

#[timed_test]
async fn a_forced_unlock_evicts_every_reader() {
    let Pair { a, b, server: _server } = pair().await;
    let lock = a.read_write_lock("x");
    let readers = [lock.read().await.unwrap(), lock.read().await.unwrap()];

    assert_eq!(b.read_write_lock("x").force_unlock().await.unwrap().len(), 2);

    assert!(!is_busy(b.read_write_lock("x").writer()).await);
    for reader in readers {
        reader.lost().await;
    }
}

#[timed_test]
async fn evicting_one_holder_spares_the_others_and_a_later_one() {
    let Pair { a, b, server: _server } = pair().await;
    let (ours, theirs) = (a.semaphore("x", 2), b.semaphore("x", 2));
    let stuck = ours.acquire().label("stuck").await.unwrap();
    let sound = ours.acquire().await.unwrap();
    let waiter = queue(&theirs, ours.acquire().label("stuck")).await;
    let status = theirs.status().await.unwrap();
    let holder = status.holders().iter().find(|holder| holder.label() == Some("stuck")).unwrap();

    assert!(theirs.evict(holder).await.unwrap());

    stuck.lost().await;
    let later = waiter.await.unwrap().unwrap();
    theirs.evict(holder).await.unwrap();
    sound.unlock().await.unwrap();
    later.unlock().await.unwrap();
}

#[timed_test]
async fn status_counts_the_tasks_that_wait_inside_a_client() {
    let Pair { b, server, .. } = pair().await;
    let a = patient(&server.url()).waiter_timeout(SHORT).connect().await.unwrap();
    let await_waiting = async |count: usize| {
        eventually("status counts them", async || {
            let status = b.mutex("x").status().await.unwrap();
            status.waiters().len() + status.local_waiters() == count
        })
        .await;
    };
    for holder in [&a, &b] {
        let guard = holder.mutex("x").lock().await.unwrap();
        let tasks: Vec<_> = (0..500).map(|_| tokio::spawn(a.mutex("x").lock())).collect();

        await_waiting(500).await;

        tasks.iter().for_each(|task| task.abort());
        await_waiting(0).await;
        guard.unlock().await.unwrap();
    }
}

#[timed_test]
async fn a_local_hand_off_makes_another_holder() {
    let Pair { a, b, server: _server } = pair().await;
    let (lock, operator) = (a.mutex("x"), b.mutex("x"));
    // A busy machine can miss the 10 ms in which the lock is handed on locally.
    let (old, new) = loop {
        let first = lock.lock().await.unwrap();
        let mut next = lock.lock();
        assert!(futures::FutureExt::now_or_never(&mut next).is_none());
        let old = operator.status().await.unwrap().holders()[0].clone();
        first.unlock().await.unwrap();
        let new = next.await.unwrap();
        if new.token().map(u64::from) == old.token().map(|token| u64::from(token) + 1) {
            break (old, new);
        }
        new.unlock().await.unwrap();
    };

    // The server has now heard of it. The simulation has the eviction that comes before that.
    new.extend(NEVER).await.unwrap();

    assert!(!operator.evict(&old).await.unwrap());
    let present = operator.status().await.unwrap().holders()[0].clone();
    assert_eq!(present.token(), new.token());
    assert!(operator.evict(&present).await.unwrap());
    new.lost().await;
}
