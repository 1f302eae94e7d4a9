use futures::{StreamExt, future::try_join_all};
use redbaton::{Client, Entry, EntryKind, Quorum};

use crate::common::*;

async fn list(client: &Client, pattern: &str) -> Vec<Entry> {
    let mut entries: Vec<_> = client.list(pattern).map(Result::unwrap).collect().await;
    entries.sort_by(|a, b| a.name().cmp(b.name()));
    entries
}

async fn names(client: &Client, pattern: &str) -> Vec<String> {
    list(client, pattern).await.iter().map(|entry| entry.name().into()).collect()
}

#[timed_test]
async fn what_is_in_use_is_listed_with_its_kind_and_status() {
    let Pair { a, b, server } = pair().await;
    let lock = a.mutex("a lock").lock().label("report").await.unwrap();
    let _waiter = queue(a.mutex("a lock"), b.mutex("a lock").lock()).await;
    let _permit = a.semaphore("b semaphore", 4).acquire().await.unwrap();
    a.count_down_latch("c latch").try_set_count(3).await.unwrap();
    let quorum = Quorum::connect([server.url()]).await.unwrap();
    let _red = quorum.red_lock("d red").lock().await.unwrap();

    a.mutex("idle").lock().await.unwrap().unlock().await.unwrap();
    a.mutex("idle").condition("changed").notify_all().await.unwrap();
    server.run(&["SET", "redbaton:{other data}", "1"]);
    let elsewhere = patient(&server.url()).prefix("other").connect().await.unwrap();
    let _elsewhere = elsewhere.mutex("other prefix").lock().await.unwrap();

    let entries = list(&b, "*").await;
    let kinds: Vec<_> = entries.iter().map(Entry::kind).collect();
    use EntryKind::*;
    assert_eq!(kinds, [Lock, Semaphore, Latch, RedLock]);
    let (status, holder) = (entries[0].status(), &entries[0].status().holders()[0]);
    assert_eq!((holder.label(), holder.token()), (Some("report"), lock.token()));
    assert_eq!(status.waiters().len(), 1);
    assert_eq!((entries[1].status().permits(), entries[2].count()), (Some(4), Some(3)));
}

#[timed_test]
async fn a_pattern_matches_names_as_users_spell_them() {
    let (_server, client) = solo(|url| patient(url).prefix("a[p]p*")).await;
    let all = ["a*", "a[1]", "ab", "a{%7B}", "aé", "b\n"];
    let _held = client.multi_lock(all).lock().await.unwrap();
    assert_eq!(names(&client, "*").await, all);
    assert_eq!(names(&client, "a?").await, ["a*", "ab", "aé"]);
    assert_eq!(names(&client, "a\\*").await, ["a*"]);
    assert_eq!(names(&client, "a[1]").await, ["a[1]"]);
    assert_eq!(names(&client, "a{*}").await, ["a{%7B}"]);
    assert_eq!(names(&client, "a").await, [""; 0]);
}

async fn a_listing_spans_many_pages(url: &str) {
    let client = connect(url).await;
    let all: Vec<_> = (0..3000).map(|index| format!("job:{index:04}")).collect();
    let _held = try_join_all(all.iter().map(|name| client.mutex(name).lock())).await.unwrap();
    assert_eq!(names(&client, "job:*").await, all);
}

on_topologies!(a_listing_spans_many_pages: Server; Cluster);
