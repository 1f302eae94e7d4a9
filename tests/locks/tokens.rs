//! Fencing tokens, when the server's data or clock cannot be relied on.

use redbaton::Token;

use crate::common::*;

#[timed_test]
async fn tokens_rise_across_a_restart_that_loses_all_data() {
    let (server, a) = solo(|url| patient(url).lease(SHORT).failover_protection(false)).await;
    let old = a.mutex("x").lock().await.unwrap();

    server.restart_empty();

    assert!(server.keys().is_empty());
    let new = connect(&server.url()).await.mutex("x").lock().await.unwrap();
    assert!(new.token().unwrap() > old.token().unwrap());
    old.lost().await;
    new.unlock().await.unwrap();
}

#[timed_test]
async fn tokens_rise_while_the_clock_is_behind_the_last_one() {
    let Pair { a, b, server } = pair().await;
    let first = a.mutex("x").lock().await.unwrap();
    let ahead = u64::from(first.token().unwrap()) + 600_000_000;
    first.unlock().await.unwrap();
    // What a clock that stepped back by ten minutes leaves behind.
    server.run(&["HSET", "redbaton:{x}", "token", &ahead.to_string()]);

    let tokens = parking_lot::Mutex::new(vec![ahead]);
    let tasks = [&a, &b].into_iter().cycle().take(8).map(async |client| {
        for _ in 0..50 {
            let guard = client.mutex("x").lock().await.unwrap();
            tokens.lock().push(guard.token().unwrap().into());
            tokio::task::yield_now().await;
        }
    });
    futures::future::join_all(tasks).await;

    assert!(tokens.lock().is_sorted_by(|a, b| a < b), "{tokens:?}");
}

#[timed_test]
async fn a_token_survives_text_and_floating_point() {
    let Pair { a, server: _server, .. } = pair().await;
    let token = a.mutex("x").lock().await.unwrap().token().unwrap();
    assert_eq!(token.to_string().parse::<Token>().unwrap(), token);
    assert!(u64::from(token) < 1 << 53);
    assert_eq!(i64::from(token).to_string(), token.to_string());
    assert_invalid("soon".parse::<Token>(), "soon");
}
