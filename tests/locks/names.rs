//! Any text is a name, and distinct names are distinct locks.

use redbaton::Owner;

use crate::common::*;

const ODD: &[&str] = &[
    "x",
    "X",
    " x",
    "x ",
    "x y",
    "x\n",
    "x\r\ny",
    "x\0",
    "{x}",
    "{x",
    "x}",
    "}",
    "{}",
    "%7Bx%7D",
    "%",
    "x:queue",
    "x}:queue",
    "x:",
    ":",
    "*",
    "\"'\\",
    "]]..os.exit()..[[",
    "é",
    "e\u{301}",
    "锁",
    "قفل",
    "🔒",
];

#[timed_test]
async fn odd_names_queue_and_stay_distinct() {
    let Pair { a, b, server: _server } = pair().await;
    let mut held = Vec::new();
    for &name in ODD {
        let guard = a.fair_lock(name).try_lock().await.unwrap();
        let guard = guard.unwrap_or_else(|| panic!("{name:?} is taken under another name"));
        held.push((guard, tokio::spawn(b.fair_lock(name).lock())));
        await_waiters(a.fair_lock(name), 1).await;
    }
    for (guard, waiter) in held {
        assert!(!waiter.is_finished());
        guard.unlock().await.unwrap();
        waiter.await.unwrap().unwrap().unlock().await.unwrap();
    }
}

#[timed_test]
async fn odd_labels_come_back_as_they_were() {
    let Pair { a, b, server: _server } = pair().await;
    for &label in ODD {
        let guard = a.mutex("x").lock().label(label).await.unwrap();
        assert_eq!(b.mutex("x").status().await.unwrap().holders()[0].label(), Some(label));
        guard.unlock().await.unwrap();
    }
}

#[timed_test]
async fn prefixes_keep_applications_apart() {
    let Pair { a, server, .. } = pair().await;
    let other = patient(&server.url()).prefix("shop").connect().await.unwrap();
    let _guards = (a.mutex("x").lock().await.unwrap(), other.mutex("x").lock().await.unwrap());
    assert_eq!(server.keys(), ["redbaton:{x}", "shop:{x}"]);
}

#[timed_test]
async fn the_exclusive_locks_of_one_name_exclude_each_other() {
    let Pair { a, b, server: _server } = pair().await;
    let _guard = a.reentrant_lock("x").lock(&mut Owner::new()).await.unwrap();
    for client in [&a, &b] {
        assert!(is_busy(client.mutex("x")).await);
        assert!(is_busy(client.fair_lock("x")).await);
        assert!(is_busy(client.read_write_lock("x").reader()).await);
    }
}
