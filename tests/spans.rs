//! What a subscriber sees of waits and of work under a lock.
//!
//! It is a program of its own, since `tracing` remembers for a whole process that nobody listens.

#[path = "shared/log.rs"]
mod log;

use std::time::Duration;

use futures::FutureExt;
use redbaton::{Client, Run};
use redbaton_testkit::{PATIENCE, Server};
use tracing::{Instrument, info, info_span};

use self::log::Log;

#[track_caller]
fn assert_logged(text: &str) {
    assert_ne!(Log.count(&[text]), 0, "{text}");
}

#[tokio::test]
async fn waits_and_work_are_part_of_the_callers_trace() {
    Log::capture();
    let server = Server::start();
    let builder = Client::builder(server.url()).response_timeout(PATIENCE);
    let a = builder.clone().connect().await.unwrap();
    let b = builder.connect().await.unwrap();

    let run = a.mutex("x").lock().run(async |guard| {
        info!("inside");
        assert!(b.fair_lock("x").try_lock().await.unwrap().is_none());
        assert!(b.mutex("x").lock().now_or_never().is_none());
        guard.token().unwrap()
    });
    let run = run.instrument(info_span!("request")).await.unwrap();
    let Run::Finished { output: token, .. } = run else { panic!("{run:?}") };

    let fields = format!(r#"name="x" kind="mutex" token={token}"#);
    assert_logged(&format!(r#"request:redbaton.wait{{{fields} outcome="acquired"}}"#));
    assert_logged(&format!("request:redbaton.work{{{fields}}}: spans: inside"));
    assert_logged(&format!(r#"request:redbaton.work{{{fields} outcome="finished"}}"#));
    assert_logged(r#"redbaton.wait{name="x" kind="fair" outcome="busy"}"#);
    assert_logged(r#"redbaton.wait{name="x" kind="mutex" outcome="cancelled"}"#);

    let guard = a.mutex("y").lock().await.unwrap();
    let evicted = guard.run(async {
        b.mutex("y").force_unlock().await.unwrap();
        std::future::pending::<()>().await
    });
    assert!(evicted.await.is_err());
    assert_logged(r#"outcome="interrupted"}"#);

    a.rate_limiter("r", 1, Duration::from_secs(1)).acquire().await.unwrap();
    assert_logged(r#"redbaton.wait{name="r" kind="rate" outcome="acquired"}"#);
}
