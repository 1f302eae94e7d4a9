//! What is particular to one kind of lock: re-entry, readers, permits, and the order of members.

use redbaton_testkit::{Server, eventually};
use tokio::task::JoinSet;

use super::{first, second};
use crate::site::{NEVER, SHORT, Site, blocked, scenarios};

scenarios!(standalone:
    a_re_entered_lock_is_free_after_its_last_release,
    a_released_lock_stays_for_its_minimum_hold,
    an_expired_holder_gives_way,
    readers_share_and_writers_take_their_turn,
    permits_are_counted_and_resized_together,
    an_upgrade_waits_for_readers_and_goes_before_writers,
    a_release_admits_one_upgradable_reader,
    local_waiters_are_counted,
    multi_locks_take_their_members_in_one_order,
);

async fn a_re_entered_lock_is_free_after_its_last_release(site: &Site) {
    let ours = first::connect(&site.url()).await.reentrant_lock(&site.name);
    let theirs = second::connect(&site.url()).await.mutex(&site.name);
    let mut owner = first::Owner::new();
    let outer = ours.lock(&mut owner).await.unwrap();
    let inner = ours.lock(&mut owner).await.unwrap();
    eventually("it is held twice", async || {
        theirs.status().await.unwrap().holders()[0].hold_count() == 2
    })
    .await;

    inner.unlock().await.unwrap();
    let waiter = blocked(theirs.lock()).await;
    outer.unlock().await.unwrap();

    assert!(waiter.await.unwrap().unwrap().is_held());
}

async fn a_released_lock_stays_for_its_minimum_hold(site: &Site) {
    let ours = first::connect(&site.url()).await.mutex(&site.name);
    let theirs = second::connect(&site.url()).await.mutex(&site.name);
    ours.lock().min_hold(NEVER).await.unwrap().unlock().await.unwrap();
    assert!(theirs.try_lock().await.unwrap().is_none());
}

async fn an_expired_holder_gives_way(site: &Site) {
    let ours = first::connect(&site.url()).await.mutex(&site.name);
    let theirs = second::connect_with_heartbeats(&site.url()).await.mutex(&site.name);
    let guard = ours.lock().fixed_lease(SHORT).await.unwrap();
    let token = guard.token().map(u64::from);

    let next = theirs.lock().await.unwrap();

    assert!(!guard.is_held());
    assert!(next.token().map(u64::from) > token);
}

async fn readers_share_and_writers_take_their_turn(site: &Site) {
    let ours = first::connect(&site.url()).await.read_write_lock(&site.name);
    let theirs = second::connect(&site.url()).await.read_write_lock(&site.name);
    let our_read = ours.read().await.unwrap();
    let their_read = theirs.try_read().await.unwrap().unwrap();
    let writer = blocked(ours.write()).await;
    second::await_waiters(theirs.writer(), 1).await;
    let reader = blocked(theirs.read()).await;
    first::await_waiters(ours.writer(), 2).await;

    our_read.unlock().await.unwrap();
    assert_eq!(theirs.status().await.unwrap().waiters().len(), 2);
    their_read.unlock().await.unwrap();
    let writing = writer.await.unwrap().unwrap();
    assert_eq!(theirs.status().await.unwrap().waiters().len(), 1);

    let _downgraded = writing.downgrade().await.unwrap();
    let _reading = reader.await.unwrap().unwrap();
    assert_eq!(theirs.status().await.unwrap().holders().len(), 2);
}

async fn permits_are_counted_and_resized_together(site: &Site) {
    let ours = first::connect(&site.url()).await.semaphore(&site.name, 5);
    let theirs = second::connect(&site.url()).await.semaphore(&site.name, 100);
    let mut three = ours.acquire_many(3).await.unwrap();
    assert_eq!(theirs.available().await.unwrap(), 2);
    assert!(theirs.try_acquire_many(3).await.unwrap().is_none());
    let _two = theirs.try_acquire_many(2).await.unwrap().unwrap();
    assert_eq!(ours.available().await.unwrap(), 0);

    let waiter = blocked(theirs.acquire_many(2)).await;
    ours.set_permits(7).await.unwrap();
    let _two_more = waiter.await.unwrap().unwrap();

    let waiter = blocked(theirs.acquire()).await;
    three.release_many(1).await.unwrap();
    waiter.await.unwrap().unwrap().unlock().await.unwrap();

    three.unlock().await.unwrap();
    assert_eq!(theirs.available().await.unwrap(), 3);
    assert_eq!(theirs.status().await.unwrap().permits(), Some(7));
    ours.set_permits(0).await.unwrap();
    assert!(theirs.try_acquire().await.unwrap().is_none());
}

async fn an_upgrade_waits_for_readers_and_goes_before_writers(site: &Site) {
    let ours = first::connect(&site.url()).await.read_write_lock(&site.name);
    let theirs = second::connect(&site.url()).await.read_write_lock(&site.name);
    let reading = ours.upgradable_read().await.unwrap();
    let reader = theirs.try_read().await.unwrap().unwrap();
    let writer = blocked(theirs.write()).await;
    let upgrade = blocked(reading.upgrade()).await;
    second::await_waiters(theirs.writer(), 2).await;

    reader.unlock().await.unwrap();

    let writing = upgrade.await.unwrap().unwrap();
    let token = writing.token().map(u64::from);
    assert!(theirs.try_read().await.unwrap().is_none());
    writing.unlock().await.unwrap();
    assert!(reading.is_held() && !writer.is_finished());
    reading.unlock().await.unwrap();
    assert!(writer.await.unwrap().unwrap().token().map(u64::from) > token);
}

async fn a_release_admits_one_upgradable_reader(site: &Site) {
    let ours = first::connect(&site.url()).await.read_write_lock(&site.name);
    let theirs = second::connect(&site.url()).await.read_write_lock(&site.name);
    let writing = theirs.write().await.unwrap();
    let earlier = blocked(ours.upgradable_read()).await;
    let reader = blocked(theirs.read()).await;
    let _later = blocked(ours.upgradable_read()).await;

    writing.unlock().await.unwrap();

    let _earlier = earlier.await.unwrap().unwrap();
    reader.await.unwrap().unwrap().unlock().await.unwrap();
    let status = theirs.status().await.unwrap();
    assert_eq!((status.holders().len(), status.waiters().len()), (1, 1));
    assert_eq!(
        [status.holders()[0].mode(), status.waiters()[0].mode()],
        [second::Mode::Upgradable; 2]
    );
}

async fn local_waiters_are_counted(site: &Site) {
    let ours = first::connect_with_heartbeats(&site.url()).await.mutex(&site.name);
    let theirs = second::connect(&site.url()).await.mutex(&site.name);
    let _guard = theirs.lock().await.unwrap();

    let _tasks: JoinSet<_> = (0..5).map(|_| ours.lock()).collect();

    // The first of them waits in the server's queue.
    eventually("they count", async || theirs.status().await.unwrap().local_waiters() == 4).await;
}

/// Names that sort differently by case, by number, by length, and once escaped.
fn names(site: &Site) -> Vec<String> {
    ["b", "B", "a10", "a9", "é", "{", "&", "z"].map(|end| format!("{}{end}", site.name)).into()
}

/// Two orders would deadlock only by chance, so this frees one member at a time, and checks that
/// both versions wait for the same one.
async fn multi_locks_take_their_members_in_one_order(site: &Site) {
    let other = Server::builder().password("secret").start();
    let socket = Server::start();
    let urls = [
        site.url(),
        format!("{}/2", other.url()),
        format!("{}/10", other.url()),
        format!("unix://{}", socket.unix_socket().display()),
    ];
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for url in urls {
        let (our_client, their_client) = (first::connect(&url).await, second::connect(&url).await);
        ours.extend(names(site).iter().map(|name| our_client.fair_lock(name)));
        theirs.extend(names(site).iter().map(|name| their_client.fair_lock(name)));
    }
    let our_order = order_of_waits(&ours, first::MultiLock::new(&ours).lock()).await;
    let their_order =
        order_of_waits(&ours, second::MultiLock::new(theirs.iter().rev()).lock()).await;
    assert_eq!(our_order, their_order);
}

/// The indexes of `members`, in the order in which `request` waits for them.
async fn order_of_waits<G: Send + 'static, E: Send + std::fmt::Debug + 'static>(
    members: &[first::FairLock],
    request: impl Future<Output = Result<G, E>> + Send + 'static,
) -> Vec<usize> {
    let mut held = std::collections::BTreeMap::new();
    for (index, member) in members.iter().enumerate() {
        held.insert(index, member.lock().await.unwrap());
    }
    let (waiter, mut order) = (tokio::spawn(request), Vec::new());
    while !held.is_empty() {
        for (index, member) in members.iter().enumerate() {
            if held.contains_key(&index) && !member.status().await.unwrap().waiters().is_empty() {
                held.remove(&index).unwrap().unlock().await.unwrap();
                order.push(index);
            }
        }
    }
    waiter.await.unwrap().unwrap();
    order
}
