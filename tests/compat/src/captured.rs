//! What 0.1.0 stored opens whole. `scripts/capture-records 10ac6ae` captures it again.

use std::time::{SystemTime, UNIX_EPOCH};

use redbaton_testkit::ServerClock;

use crate::{
    new::{self, Client, Lock, Mode, Quorum, Ticket},
    site::{NEVER, blocked, run},
};

#[test]
fn every_format_of_0_1_0_opens() {
    let (captured_at, commands) = include_str!("../records/10ac6ae.tsv").split_once('\n').unwrap();
    // The records are live only at the time of their capture.
    let clock = ServerClock::new();
    let server = clock.server().start();
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as i64;
    clock.step((captured_at.parse::<i64>().unwrap() + 2 - now) * 1000, &[&server]);
    for command in commands.lines() {
        server.run(&command.split('\t').collect::<Vec<_>>());
    }
    let tickets: [String; 3] = server.query(&["LRANGE", "tickets", "0", "-1"]);

    run(async {
        let client = new::connect(&server.url()).await;
        holders_are_read_and_exclude(&client, commands).await;
        tickets_resume(&client, tickets.map(|text| text.parse().unwrap())).await;
        signals_go_on(&client).await;
    });
}

async fn holders_are_read_and_exclude(client: &Client, stored: &str) {
    let quorum = Quorum::builder().max_lease(NEVER).build([client.clone()]).unwrap();
    let locks: [(Lock, u32, Option<&str>); 6] = [
        (client.reentrant_lock("100% {café}").into(), 2, Some("nightly run")),
        (quorum.red_lock("red").into(), 2, Some("nightly run")),
        (client.redisson_lock("redisson").into(), 2, Some("nightly run")),
        (client.simple_lock("simple").into(), 1, Some("nightly run")),
        (client.mutex("lone").into(), 1, None),
        (client.mutex("kept").into(), 0, None),
    ];
    for (lock, hold_count, label) in locks {
        let status = lock.status().await.unwrap();
        let [holder] = status.holders() else { panic!("{lock:?} has {status:?}") };
        assert_eq!((holder.hold_count(), holder.label()), (hold_count, label), "{lock:?}");
        assert!(stored.contains(&format!(
            " {} {} ",
            holder.pid().unwrap(),
            holder.host().unwrap()
        )));
        assert!((NEVER / 2..NEVER).contains(&holder.time_left().unwrap()), "{lock:?}");
        assert!(lock.try_lock().await.unwrap().is_none(), "{lock:?}");

        assert_eq!(lock.force_unlock().await.unwrap().len(), 1);

        let guard = lock.lock().await.unwrap();
        assert_eq!(holder.token().is_some(), guard.token().is_some());
        assert!(holder.token().is_none_or(|token| {
            stored.contains(&format!("\ttoken\t{token}\n")) && guard.token() > Some(token)
        }));
    }
}

async fn tickets_resume(client: &Client, [exclusive, shared, permits]: [Ticket; 3]) {
    let guard = client.resume(&exclusive).await.unwrap();
    assert!(guard.token().is_some());
    assert!(client.fair_lock("exclusive").try_lock().await.unwrap().is_none());

    let lock = client.read_write_lock("shared");
    let reading = client.resume(&shared).await.unwrap();
    assert_eq!(lock.status().await.unwrap().holders()[0].mode(), Mode::Shared);
    reading.unlock().await.unwrap();
    assert_eq!(lock.status().await.unwrap().holders()[0].label(), Some("writer"), "it had queued");

    let semaphore = client.semaphore("permits", 100);
    let permits = client.resume(&permits).await.unwrap();
    assert_eq!(semaphore.available().await.unwrap(), 2);
    permits.unlock().await.unwrap();
    assert_eq!(semaphore.available().await.unwrap(), 5);
}

async fn signals_go_on(client: &Client) {
    let entry = client.list("latch").next().await.unwrap().unwrap();
    assert_eq!((entry.count(), entry.status().waiters().len()), (Some(2), 1));
    let latch = client.count_down_latch("latch");
    latch.count_down().await.unwrap();
    let waiter = blocked(latch.wait()).await;
    latch.count_down().await.unwrap();
    waiter.await.unwrap().unwrap();

    let lock = client.mutex("guarded");
    let waiter = blocked(lock.condition("changed").wait(lock.lock().await.unwrap())).await;
    lock.condition("changed").notify_all().await.unwrap();
    assert!(waiter.await.unwrap().unwrap().is_held());
}
