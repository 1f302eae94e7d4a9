//! What a subscriber sees of waits and of work under a lock.
//!
//! It is a program of its own, since `tracing` remembers for a whole process that nobody listens.

use std::{
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::FutureExt;
use redbaton::{Client, Run};
use redbaton_testkit::{PATIENCE, Server};
use tracing::{Instrument, info, info_span, subscriber::DefaultGuard};
use tracing_subscriber::fmt::format::FmtSpan;

/// This thread's events, and the ends of its spans.
#[derive(Clone, Default)]
struct Trace(Arc<Mutex<Vec<u8>>>);

impl Trace {
    fn capture(&self) -> DefaultGuard {
        let trace = self.clone();
        let format = tracing_subscriber::fmt().with_span_events(FmtSpan::CLOSE);
        tracing::subscriber::set_default(format.with_writer(move || trace.clone()).finish())
    }

    #[track_caller]
    fn assert_has(&self, text: &str) {
        let trace = String::from_utf8(self.0.lock().unwrap().clone()).unwrap();
        assert!(trace.contains(text), "{text} is not in:\n{trace}");
    }
}

impl io::Write for Trace {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn waits_and_work_are_part_of_the_callers_trace() {
    let trace = Trace::default();
    let _capturing = trace.capture();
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
    trace.assert_has(&format!(r#"request:redbaton.wait{{{fields} outcome="acquired"}}"#));
    trace.assert_has(&format!("request:redbaton.work{{{fields}}}: spans: inside"));
    trace.assert_has(&format!(r#"request:redbaton.work{{{fields} outcome="finished"}}"#));
    trace.assert_has(r#"redbaton.wait{name="x" kind="fair" outcome="busy"}"#);
    trace.assert_has(r#"redbaton.wait{name="x" kind="mutex" outcome="cancelled"}"#);

    let guard = a.mutex("y").lock().await.unwrap();
    let evicted = guard.run(async {
        b.mutex("y").force_unlock().await.unwrap();
        std::future::pending::<()>().await
    });
    assert!(evicted.await.is_err());
    trace.assert_has(r#"outcome="interrupted"}"#);

    a.rate_limiter("r", 1, Duration::from_secs(1)).acquire().await.unwrap();
    trace.assert_has(r#"redbaton.wait{name="r" kind="rate" outcome="acquired"}"#);
}
