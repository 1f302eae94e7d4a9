//! Users with few rights.

use std::{collections::BTreeSet, fs, time::Duration};

use redbaton::{ErrorKind, Owner};

use crate::helpers::*;

/// The rule in the manual, as a line of configuration for the user `locks` with password `secret`.
pub fn documented_rule() -> String {
    let manual = include_str!("../../docs/deployment.md");
    let (_, rule) = manual.split_once("ACL SETUSER").unwrap();
    let (rule, _) = rule.split_once("```").unwrap();
    let words: Vec<_> = rule.split_whitespace().filter(|word| *word != "\\").collect();
    format!("user {}", words.join(" ").replace('\'', ""))
}

#[tokio::test]
async fn the_documented_rule_is_enough() {
    let server = Server::builder().password("admin").config(documented_rule()).start();
    let url = format!("redis://locks:secret@{}", server.addr());
    let a = connect(&url).await;
    let b = patient(&url).waiter_timeout(NEVER).connect().await.unwrap();
    hand_over(&a, &b, "job").await;

    let (lock, mut owner) = (a.reentrant_lock("job"), Owner::new());
    let outer = lock.lock(&mut owner).lease(Duration::from_secs(2)).await.unwrap();
    await_renewal(&outer).await;
    lock.lock(&mut owner).await.unwrap().unlock().await.unwrap();
    assert_eq!(b.mutex("job").force_unlock().await.unwrap().len(), 1);

    assert_eq!(server.query::<Vec<redis::Value>>(&["ACL", "LOG"]), []);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_documented_rule_protects_native_and_foreign_locks_at_a_restart() {
    let foreign = "~job +get +set +pttl +zadd +zrangebyscore +zrem +zremrangebyscore +zscore";
    let server = Server::builder().config(format!("{} {foreign}", documented_rule())).start();
    let url = format!("redis://locks:secret@{}", server.addr());
    let (holder, rival) = (connect(&url).await, connect(&url).await);
    let guard = holder.mutex("job").lock().await.unwrap();
    rival.simple_lock("job").lock().await.unwrap().unlock().await.unwrap();

    server.restart_empty();

    eventually("the hold is put back", async || {
        let status = rival.mutex("job").status().await.unwrap_or_default();
        status.holders().iter().any(|holder| holder.token() == guard.token())
    })
    .await;
    assert_fails(rival.simple_lock("job").try_lock().await, ErrorKind::Unavailable, &["restart"]);
    assert_eq!(server.query::<Vec<redis::Value>>(&["ACL", "LOG"]), []);
}

#[tokio::test]
async fn a_rule_without_the_marker_is_told_its_key() {
    let server = Server::builder().config("user app on >pw ~redbaton:{* &* +@all").start();
    let client = connect(&format!("redis://app:pw@{}", server.addr())).await;
    assert_fails(client.mutex("job").lock().await, ErrorKind::Denied, &["redbaton:master"]);
    assert_eq!(client.mutex("job").status().await.unwrap().pause(), None);
}

/// Rare paths included, which no single test takes.
#[test]
fn the_documented_rule_has_every_command_of_the_scripts() {
    let mut commands = BTreeSet::new();
    for path in glob::glob("lua/**/*.lua").unwrap() {
        let source = fs::read_to_string(path.unwrap()).unwrap();
        let names = source.split("call('").skip(1).filter_map(|rest| rest.split('\'').next());
        commands.extend(names.map(|name| format!("+{}", name.to_lowercase())));
    }
    assert!(commands.contains("+hset"));
    let manual = include_str!("../../docs/deployment.md");
    let documented: BTreeSet<_> = manual.split([' ', '\n', '`']).collect();
    commands.retain(|command| !documented.contains(command.as_str()));
    assert!(commands.is_empty(), "docs/deployment.md lacks {commands:?}");
}

#[tokio::test]
async fn hosted_restrictions_leave_the_defaults_working() {
    let log = Log::capture();
    let rule = "user app on >pw ~* resetchannels +@all -wait -info -config -role -client -script";
    let server = Server::builder().config(rule).start();
    let url = format!("redis://app:pw@{}", server.addr());
    let (a, b) = (connect(&url).await, connect(&url).await);
    hand_over(&a, &b, "job").await;

    let guard = a.mutex("job").lock().lease(Duration::from_secs(2)).await.unwrap();
    server.run(&["SCRIPT", "FLUSH"]);
    await_renewal(&guard).await;
    guard.unlock().await.unwrap();

    let warning = ["WARN", "cannot subscribe", &server.addr().to_string()];
    eventually("each client has warned once", async || log.count(&warning) == 2).await;

    let careful = patient(&url).replicas(1, Duration::from_millis(100)).connect().await.unwrap();
    assert_fails(careful.mutex("job").lock().lease(NEVER).await, ErrorKind::Denied, &["wait"]);
    eventually("the grant is given back", async || !is_busy(a.mutex("job")).await).await;
}

#[tokio::test]
async fn a_denied_key_or_command_is_reported_as_such() {
    let server = Server::builder().config(documented_rule()).start();
    let url = format!("redis://locks:secret@{}", server.addr());
    let outside = patient(&url).prefix("other").connect().await.unwrap();
    assert_fails(outside.mutex("job").lock().await, ErrorKind::Denied, &["key"]);

    server.run(&["ACL", "SETUSER", "locks", "-hset"]);
    assert_fails(connect(&url).await.mutex("job").lock().await, ErrorKind::Denied, &[]);
}
