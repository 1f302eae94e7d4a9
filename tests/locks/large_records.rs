//! However large a record is, one script does a limited amount of work, and further calls do the rest.

use futures::future::{join_all, try_join_all};
use redbaton::{Client, Guard, Lock, Result};
use tokio::task::JoinSet;

use crate::common::*;

const MANY: usize = 1200;
/// Less than one command for each holder or waiter, where any pass over them takes several.
const MOST_COMMANDS: usize = 1000;
const QUEUE: &str = "redbaton:{x}:queue";

/// Sees every command that scripts run.
struct Monitor(redis::Connection);

impl Monitor {
    fn start(server: &Server) -> Self {
        let mut connection = server.connection().unwrap();
        redis::cmd("MONITOR").exec(&mut connection).unwrap();
        Self(connection)
    }

    /// The most commands that one script has run. None may have read a whole record.
    fn longest_script(mut self, server: &Server) -> usize {
        server.run(&["ECHO", "the end"]);
        let (mut longest, mut present) = (0, 0);
        loop {
            let line: String = redis::from_redis_value(self.0.recv_response().unwrap()).unwrap();
            if line.ends_with("\"the end\"") {
                return longest;
            }
            assert!(!line.contains("lua] \"HGETALL\""), "{line}");
            // A script reads the eviction policy now and then, whatever its work.
            let step = usize::from(!line.contains("lua] \"INFO\""));
            present = if line.contains(" lua] ") { present + step } else { 0 };
            longest = longest.max(present);
        }
    }

    #[track_caller]
    fn assert_bounded(self, server: &Server) {
        let longest = self.longest_script(server);
        assert!((1..=MOST_COMMANDS).contains(&longest), "a script ran {longest} commands");
    }
}

/// Adds `count` waiters behind those that are there.
async fn queue(server: &Server, lock: impl Into<Lock>, count: usize) -> JoinSet<Result<Guard>> {
    let (lock, length) = (lock.into(), || server.query::<usize>(&["LLEN", QUEUE]));
    let wanted = length() + count;
    let waiters = (0..count).map(|_| lock.lock()).collect();
    eventually("all have queued", async || length() == wanted).await;
    waiters
}

async fn granted(waiters: JoinSet<Result<Guard>>) -> Vec<Guard> {
    waiters.join_all().await.into_iter().map(Result::unwrap).collect()
}

/// Every call on the record takes some cancelled entries from the list.
async fn await_short_list(server: &Server, client: &Client) {
    eventually("the list is short", async || {
        is_busy(client.fair_lock("x")).await && server.query::<usize>(&["LLEN", QUEUE]) < 100
    })
    .await;
}

/// Holds `count` times through a proxy, cuts that, and waits for the holds to expire.
async fn abandon(server: &Server, count: usize, lock: impl Fn(&Client) -> Lock) {
    let proxy = Proxy::start(server);
    let lock = lock(&patient(&proxy.url()).lease(2 * SHORT).connect().await.unwrap());
    let others = lock.status().await.unwrap().holders().len();
    let _guards = try_join_all((0..count).map(|_| lock.lock())).await.unwrap();
    proxy.refuse();
    let observer = connect(&server.url()).await;
    eventually("the holds have expired", async || {
        let entry = observer.list("x").next().await;
        entry.map_or(0, |entry| entry.unwrap().status().holders().len()) == others
    })
    .await;
}

/// The live readers send no heartbeat, so the one release must reach them all.
#[timed_test]
async fn a_release_skips_dead_waiters_and_grants_to_readers_in_steps() {
    let Pair { a, b, server } = pair().await;
    let writing = a.read_write_lock("x").write().await.unwrap();
    let proxy = Proxy::start(&server);
    let doomed = patient(&proxy.url()).waiter_timeout(2 * SHORT).connect().await.unwrap();
    let _dead = queue(&server, doomed.fair_lock("x"), MANY).await;
    let readers = queue(&server, b.read_write_lock("x").reader(), MANY).await;
    proxy.refuse();
    await_waiters(a.fair_lock("x"), MANY).await;
    let monitor = Monitor::start(&server);

    writing.unlock().await.unwrap();

    assert!(granted(readers).await.iter().all(Guard::is_held));
    monitor.assert_bounded(&server);
}

#[timed_test]
async fn waiters_go_on_with_a_release_whose_client_stopped() {
    let Proxied { server, proxy, a, .. } = proxied().await;
    let lock = a.read_write_lock("x");
    // The server must have the script, since the client will not hear that it lacks it.
    lock.write().await.unwrap().unlock().await.unwrap();
    let writing = lock.write().await.unwrap();
    let b = patient(&server.url()).waiter_timeout(5 * SHORT).connect().await.unwrap();
    let readers = queue(&server, b.read_write_lock("x").reader(), MANY).await;

    proxy.silence(Direction::Replies);
    tokio::spawn(writing.unlock());

    assert_eq!(granted(readers).await.len(), MANY);
}

#[timed_test]
async fn a_try_gets_past_expired_readers_in_steps() {
    let Pair { a, server, .. } = pair().await;
    abandon(&server, MANY, |client| client.read_write_lock("x").reader()).await;
    let monitor = Monitor::start(&server);

    let writing = a.read_write_lock("x").try_write().await.unwrap();

    assert!(writing.is_some());
    monitor.assert_bounded(&server);
}

#[timed_test]
async fn available_costs_the_same_for_any_number_of_holders_and_leaves_out_expired_ones() {
    const SIZE: u32 = 5000;
    let Pair { a, server, .. } = pair().await;
    let (semaphore, mut permits, mut costs) = (a.semaphore("x", SIZE), Vec::new(), Vec::new());
    let mut proxies = Vec::new();
    for more in [10, MANY] {
        // The holders are then cut off, so that they run no script of their own.
        let proxy = Proxy::start(&server);
        let theirs = connect(&proxy.url()).await.semaphore("x", SIZE);
        permits.extend(try_join_all((0..more).map(|_| theirs.acquire())).await.unwrap());
        proxy.refuse();
        // The proxy may still be passing on a last request.
        server.run(&["CLIENT", "KILL", "TYPE", "normal"]);
        let monitor = Monitor::start(&server);
        assert_eq!(semaphore.available().await.unwrap(), SIZE - permits.len() as u32);
        costs.push(monitor.longest_script(&server));
        proxies.push(proxy);
    }
    assert_eq!(costs, [2, 2]);

    abandon(&server, MANY, |client| client.semaphore("x", SIZE).into()).await;
    let monitor = Monitor::start(&server);
    assert_eq!(semaphore.available().await.unwrap(), SIZE - permits.len() as u32);
    monitor.assert_bounded(&server);
}

#[timed_test]
async fn status_and_list_read_pages_and_do_not_batch_them() {
    let Pair { a, b, server } = pair().await;
    let lock = a.read_write_lock("x");
    let _readers = try_join_all((0..MANY).map(|_| lock.read())).await.unwrap();
    let _writers = queue(&server, b.fair_lock("x"), MANY).await;
    let monitor = Monitor::start(&server);

    let mut statuses = try_join_all((0..10).map(|_| lock.status())).await.unwrap();
    statuses.push(a.list("*").next().await.unwrap().unwrap().status().clone());

    for status in statuses {
        assert_eq!([status.holders().len(), status.waiters().len()], [MANY; 2]);
    }
    monitor.assert_bounded(&server);
}

#[timed_test]
async fn a_lock_that_changes_hands_between_pages_shows_one_holder() {
    let Pair { a, b, server } = pair().await;
    let guard = a.fair_lock("x").lock().await.unwrap();
    let mut tasks = JoinSet::new();
    for lock in (0..MANY).map(|_| b.fair_lock("x")) {
        tasks.spawn(async move { while lock.lock().await.unwrap().unlock().await.is_ok() {} });
    }
    await_waiters(a.fair_lock("x"), MANY).await;
    guard.unlock().await.unwrap();

    for _ in 0..20 {
        assert_eq!(a.fair_lock("x").status().await.unwrap().holders().len(), 1);
    }
    drop(server);
}

#[timed_test]
async fn cancelled_entries_leave_a_long_queue_in_steps_and_it_keeps_its_order() {
    let Pair { a, b, server } = pair().await;
    let guard = a.fair_lock("x").lock().await.unwrap();
    let mut staying = Vec::new();
    let mut leaving = Vec::new();
    for _ in 0..3 {
        staying.push(queue(&server, b.fair_lock("x"), 1).await);
        leaving.push(queue(&server, b.fair_lock("x"), MANY / 2).await);
    }
    let monitor = Monitor::start(&server);

    drop(leaving);
    await_waiters(a.fair_lock("x"), staying.len()).await;

    await_short_list(&server, &a).await;
    // A batch of 128 releases is long in itself.
    assert!(monitor.longest_script(&server) < 128 * 12 + MOST_COMMANDS);
    drop(guard);
    for waiter in staying {
        drop(granted(waiter).await);
    }
}

#[timed_test]
async fn the_waiters_of_a_long_queue_that_was_lost_queue_again() {
    let Pair { a, server, .. } = pair().await;
    let b = patient(&server.url()).waiter_timeout(5 * SHORT).connect().await.unwrap();
    let writing = a.read_write_lock("x").write().await.unwrap();
    let readers = queue(&server, b.read_write_lock("x").reader(), MANY).await;

    server.run(&["DEL", QUEUE]);

    eventually("all are back", async || server.query::<usize>(&["LLEN", QUEUE]) == MANY).await;
    writing.unlock().await.unwrap();
    assert_eq!(granted(readers).await.len(), MANY);
}

/// The waiters do not poll, so the last count-down must reach them all.
#[timed_test]
async fn a_latch_with_many_count_downs_wakes_its_waiters_in_steps() {
    let Pair { a, server, .. } = pair().await;
    let latch = a.count_down_latch("x");
    latch.try_set_count(MANY as u64 + 1).await.unwrap();
    try_join_all((0..MANY).map(|_| latch.count_down())).await.unwrap();
    let url = server.url();
    let clients = join_all((0..8).map(|_| connect(&url))).await;
    let waits = clients.iter().map(|client| client.count_down_latch("x").wait());
    let waits: JoinSet<_> = waits.collect();
    let listed = async || a.list("x").next().await.unwrap().unwrap().status().waiters().len();
    let monitor = Monitor::start(&server);
    eventually("all are waiting", async || listed().await == clients.len()).await;

    latch.count_down().await.unwrap();

    waits.join_all().await.into_iter().for_each(Result::unwrap);
    monitor.assert_bounded(&server);
}

#[timed_test]
async fn expired_tombstones_of_a_simple_lock_go_a_few_at_a_time() {
    const METADATA: &str = "redbaton:{x}:notes:x";
    let Pair { a, b, server } = pair().await;
    let _guard = a.simple_lock("x").lock().await.unwrap();
    let add = "for n = 1, 1000 do redis.call('ZADD', KEYS[1], n, 'gone a-' .. n) end";
    server.run(&["EVAL", add, "1", METADATA]);

    assert_eq!(b.simple_lock("x").force_unlock().await.unwrap().len(), 1);

    assert!((950..1000).contains(&server.query::<usize>(&["ZCARD", METADATA])));
}

#[timed_test]
async fn a_user_without_the_commands_for_pages_does_the_work_in_one_call() {
    let server = Server::start();
    server.run(&["ACL", "SETUSER", "default", "-hscan", "-lset", "-lrem"]);
    let a = connect(&server.url()).await;
    let _held = a.fair_lock("x").lock().await.unwrap();
    let head = queue(&server, a.fair_lock("x"), 1).await;
    drop(queue(&server, a.fair_lock("x"), MANY).await);

    await_waiters(a.fair_lock("x"), 1).await;

    await_short_list(&server, &a).await;
    assert_eq!(a.fair_lock("x").force_unlock().await.unwrap().len(), 1);
    drop(granted(head).await);
}
