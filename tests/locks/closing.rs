//! `close` against other calls.

use redbaton::ErrorKind;

use crate::common::*;

#[timed_test]
async fn no_close_succeeds_when_a_release_was_not_confirmed() {
    let Proxied { server: _server, proxy, a, .. } =
        proxied_with(|it| it.outage_limit(SHORT / 4)).await;
    let _guard = a.mutex("x").lock().await.unwrap();
    proxy.refuse();

    assert_eq!(failure(a.close().await), ErrorKind::Unavailable);
    assert_eq!(failure(a.close().await), ErrorKind::Unavailable);
}

#[timed_test]
async fn a_detach_that_a_close_overtakes_gives_no_ticket() {
    let Proxied { server: _server, proxy, a, b } = proxied().await;
    a.mutex("warm").lock().await.unwrap().detach(NEVER).await.unwrap();
    let guard = a.mutex("x").lock().await.unwrap();
    let holder = async || b.mutex("x").status().await.unwrap().holders().first().cloned();
    proxy.silence(Direction::Replies);
    let mut detach = Box::pin(guard.detach(NEVER));
    let moved = async || holder().await.unwrap().token() != guard.token();
    tokio::select! {
        _ = &mut detach => panic!("no reply can have arrived"),
        () = eventually("the hold has moved", moved) => proxy.heal(),
    }
    // It follows the detach on one connection, so that one's reply is in by now.
    a.mutex("x").status().await.unwrap();

    let (closed, ticket) = tokio::join!(biased; a.close(), detach);

    closed.unwrap();
    assert!(holder().await.is_none());
    assert_eq!(failure(ticket), ErrorKind::Closed);
}
