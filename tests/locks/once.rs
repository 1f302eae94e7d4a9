//! A job that runs until it has succeeded once.

use std::{
    cell::Cell,
    future::{pending, ready},
    time::Duration,
};

use futures::future::try_join_all;
use redbaton::{EntryKind, ErrorKind, Once, Outcome, Turn};
use tokio::{
    sync::oneshot,
    task::{JoinHandle, yield_now},
};

use crate::common::*;

type Ending = Result<u32, &'static str>;

async fn succeed(job: &Once) -> Outcome<u32, &'static str> {
    job.run(ready(Ending::Ok(1))).await.unwrap()
}

/// A run that is under way, and ends as it is told to.
struct Running {
    end: oneshot::Sender<Ending>,
    task: JoinHandle<redbaton::Result<Outcome<u32, &'static str>>>,
}

async fn start(job: Once) -> Running {
    let ((started, has_started), (end, ending)) = (oneshot::channel(), oneshot::channel());
    let work = async {
        started.send(()).unwrap();
        ending.await.expect("the job panics")
    };
    let task = tokio::spawn(async move { job.run(work).await });
    has_started.await.unwrap();
    Running { end, task }
}

async fn one_of_many_callers_runs_it(url: &str) {
    let (clients, runs) = ([connect(url).await, connect(url).await], Cell::new(0));
    let call = async |number: usize| {
        let work = async {
            yield_now().await;
            Ok::<_, ()>(runs.replace(runs.get() + 1))
        };
        clients[number % 2].once("odd {name}").wait_up_to(NEVER).run(work).await
    };

    let outcomes = try_join_all((0..50).map(call)).await.unwrap();

    assert_eq!(outcomes.iter().filter(|outcome| **outcome == Outcome::Done).count(), 49);
    assert_eq!(runs.get(), 1);
}

on_topologies!(one_of_many_callers_runs_it: Server; Cluster);

#[timed_test]
async fn only_success_marks_it_done() {
    let Pair { a, b, server: _server } = pair().await;
    let (own, other) = (a.once("x"), b.once("x"));
    let failing = start(own.clone()).await;
    assert_eq!(succeed(&other).await, Outcome::Running);
    assert_eq!(other.status().await.unwrap().holders().len(), 1);
    failing.end.send(Err("no")).unwrap();
    assert_eq!(failing.task.await.unwrap().unwrap(), Outcome::Failed("no"));

    let Running { end, task } = start(own.clone()).await;
    drop(end);
    assert!(task.await.unwrap_err().is_panic());

    assert_eq!(succeed(&other.clone().wait_up_to(NEVER)).await, Outcome::Ran(1));
    assert_eq!([succeed(&own).await, succeed(&other).await], [Outcome::Done, Outcome::Done]);
}

#[timed_test]
async fn a_waiter_runs_it_when_its_host_dies() {
    let Proxied { server: _server, proxy, a, b } = proxied_with(|it| it.lease(SHORT)).await;
    let dying = start(a.once("x")).await;
    proxy.refuse();

    assert_eq!(succeed(&b.once("x").wait_up_to(NEVER)).await, Outcome::Ran(1));

    assert_eq!(failure(dying.task.await.unwrap()), ErrorKind::Lost);
}

#[timed_test]
async fn it_runs_once_in_each_period_of_the_servers_clock() {
    let Pair { a, server, .. } = pair().await;
    let period = || {
        let [seconds, micros]: [u128; 2] = server.query(&["TIME"]);
        (seconds * 1000 + micros / 1000) / (SHORT / 4).as_millis()
    };
    let (job, first, mut runs) = (a.once("x").every(SHORT / 4), period(), 0);
    while runs < 4 {
        let before = period();
        if succeed(&job).await == Outcome::Ran(1) {
            runs += 1;
            assert!(runs <= period() - first + 1);
        }
        // However late in its period a run began, it counts for that one alone.
        let done_until: u128 = server.query(&["HGET", "redbaton:{x}:once", "state"]);
        assert!(done_until.is_multiple_of((SHORT / 4).as_millis()));
        assert!((before + 1..=period() + 1).contains(&(done_until / (SHORT / 4).as_millis())));
    }
}

#[timed_test]
async fn it_is_forgotten_after_its_time_and_leaves_no_key() {
    let (server, client) = solo(|url| patient(url).retention(SHORT / 20)).await;
    let job = client.once("x").remember(SHORT / 2);
    assert_eq!(succeed(&job).await, Outcome::Ran(1));

    eventually("the keys have gone", async || server.keys().is_empty()).await;

    assert_eq!(succeed(&job).await, Outcome::Ran(1));
}

#[timed_test]
async fn bad_input_is_refused_before_any_request() {
    let proxy = Proxy::start(&Server::start());
    let client = patient(&proxy.url()).connect_lazy().unwrap();
    let (job, work) = (|| client.once("x"), pending::<Ending>);
    assert_invalid(client.once("").run(work()).await, "empty");
    assert_invalid(job().every(Duration::ZERO).run(work()).await, "period");
    assert_invalid(job().remember(Duration::ZERO).run(work()).await, "remember");
    assert_invalid(job().every(NEVER).remember(NEVER).run(work()).await, "not both");
    assert_invalid(job().every(NEVER).key("a").run(work()).await, "not both");
    assert_invalid(job().key(" \r\n").run(work()).await, "empty");
    assert_invalid(job().key("a".repeat(257)).reset().await, "256");
    assert_eq!(proxy.total_connections(), 0);
}

#[timed_test]
async fn a_job_in_two_steps_is_listed_as_done_only_once_it_is_complete() {
    let Pair { a, b, server: _server } = pair().await;
    let (ours, theirs) = (a.once("x"), b.once("x"));
    let Turn::Yours(job) = ours.begin().await.unwrap() else { panic!("nobody has run it") };
    assert!(matches!(theirs.begin().await.unwrap(), Turn::Running));
    assert_eq!(b.describe("x").await.unwrap().unwrap().done_for(), None);

    job.complete().await.unwrap();

    assert!(matches!(theirs.begin().await.unwrap(), Turn::Done));
    let entry = b.list("*").next().await.unwrap().unwrap();
    assert_eq!((entry.name(), entry.kind()), ("x", EntryKind::Once));
    assert!(entry.done_for() > Some(NEVER));
}

async fn each_key_succeeds_once_in_any_order(url: &str) {
    let (a, b) = (connect(url).await.once("odd {name}"), connect(url).await.once("odd {name}"));
    let running = start(a.clone().key("2027-01-02")).await;
    assert_eq!(succeed(&b.clone().key("2027-01-01")).await, Outcome::Running);
    let late = b.clone().key("2027-01-01").wait_up_to(NEVER);
    let late = tokio::spawn(async move { succeed(&late).await });
    running.end.send(Ok(2)).unwrap();
    assert_eq!(running.task.await.unwrap().unwrap(), Outcome::Ran(2));
    assert_eq!(late.await.unwrap(), Outcome::Ran(1));

    for key in ["2027-01-01", "2027-01-02", " 2027-01-02\r\n"] {
        assert_eq!(succeed(&a.clone().key(key)).await, Outcome::Done);
    }
    for key in ["state", "0", "*", "a b\0{é}"] {
        assert_eq!(succeed(&a.clone().key(key)).await, Outcome::Ran(1));
        assert_eq!(succeed(&b.clone().key(key)).await, Outcome::Done);
    }
    assert_eq!(succeed(&a).await, Outcome::Ran(1));
}

on_topologies!(each_key_succeeds_once_in_any_order: Server; Cluster);

#[timed_test]
async fn a_reset_forgets_one_key_or_everything_and_leaves_no_key() {
    let (server, client) =
        solo(|url| patient(url).retention(SHORT / 20).response_timeout(SHORT / 2)).await;
    let job = client.once("x");
    let [one, two] = ["1", "2"].map(|key| job.clone().key(key));
    for job in [&job, &one, &two] {
        assert_eq!(succeed(job).await, Outcome::Ran(1));
    }

    assert_eq!([one.reset().await.unwrap(), one.reset().await.unwrap()], [true, false]);
    assert_eq!([succeed(&job).await, succeed(&two).await], [Outcome::Done, Outcome::Done]);
    assert_eq!(succeed(&one).await, Outcome::Ran(1));

    assert_eq!([job.reset().await.unwrap(), job.reset().await.unwrap()], [true, false]);
    assert_eq!(succeed(&two).await, Outcome::Ran(1));
    assert_eq!(client.describe("x").await.unwrap().unwrap().kind(), EntryKind::Once);
    assert!(two.reset().await.unwrap());
    eventually("the keys have gone", async || server.keys().is_empty()).await;
}

#[timed_test]
async fn a_reset_or_a_success_that_is_sent_again_takes_effect_once() {
    let Proxied { server: _server, proxy, a, b } =
        proxied_with(|it| it.response_timeout(SHORT)).await;
    let (ours, theirs) = (a.once("x"), b.once("x"));
    let is_done = async || b.describe("x").await.unwrap().is_some_and(|it| it.done_for().is_some());
    let Turn::Yours(job) = ours.begin().await.unwrap() else { panic!("nobody has run it") };

    proxy.lose_reply_to("{x}:once");
    let (completed, ()) = tokio::join!(job.complete(), async {
        eventually("it is done", &is_done).await;
        assert!(!is_busy(b.mutex("x")).await, "the same call has released it");
        assert!(theirs.reset().await.unwrap());
    });
    completed.unwrap();
    assert_eq!(succeed(&theirs).await, Outcome::Ran(1));

    proxy.lose_reply_to("{x}:once");
    let (reset, ()) = tokio::join!(ours.reset(), async {
        eventually("it is reset", async || !is_done().await).await;
        assert_eq!(succeed(&theirs).await, Outcome::Ran(1));
    });
    assert!(reset.unwrap());
    assert_eq!(succeed(&theirs).await, Outcome::Done);
}

#[timed_test]
async fn a_full_server_takes_the_mark() {
    let Pair { a, b, server } = pair().await;
    let Turn::Yours(job) = a.once("x").begin().await.unwrap() else { panic!("it has not run") };
    server.run(&["CONFIG", "SET", "maxmemory", "1"]);

    job.complete().await.unwrap();

    assert_eq!(succeed(&b.once("x")).await, Outcome::Done);
}

#[timed_test]
async fn a_run_while_the_clock_was_a_year_ahead_blocks_nothing() {
    const YEAR: i64 = 365 * 24 * 3_600_000;
    let clock = ServerClock::new();
    let server = clock.server().start();
    let client = connect(&server.url()).await;
    let keyed = client.once("z").key("monday").remember(72 * NEVER);
    let jobs = [client.once("x").every(720 * NEVER), client.once("y"), keyed];
    for step in [YEAR, -YEAR] {
        clock.step(step, &[&server]);
        for job in &jobs {
            assert_eq!([succeed(job).await, succeed(job).await], [Outcome::Ran(1), Outcome::Done]);
        }
    }
    clock.step(-3_600_000, &[&server]);
    assert_eq!([succeed(&jobs[1]).await, succeed(&jobs[2]).await], [Outcome::Done, Outcome::Done]);
}

#[timed_test]
async fn a_drain_waits_for_a_success_that_meets_an_outage() {
    let Proxied { server: _server, proxy, a, b } =
        proxied_with(|it| it.outage_limit(Duration::ZERO)).await;
    let Turn::Yours(job) = a.once("job").begin().await.unwrap() else { panic!() };
    proxy.turn_away("LOADING");
    proxy.cut();
    let before = proxy.total_connections();
    let completed = tokio::spawn(job.complete());
    let drained = tokio::spawn(async move { a.drain(NEVER).await });
    let has_tried = async || completed.is_finished() || proxy.total_connections() > before + 8;
    eventually("it has tried again", has_tried).await;

    proxy.heal();

    completed.await.unwrap().unwrap();
    drained.await.unwrap().unwrap();
    assert!(matches!(b.once("job").begin().await.unwrap(), Turn::Done));
}

#[mark::slow]
fn a_reset_on_a_migrating_slot_runs_whole() {
    let cluster = redbaton_testkit::Cluster::start();
    run(async {
        let job = patient(&cluster.url()).connect().await.unwrap().once("x");
        assert!(!job.reset().await.unwrap());
        assert!(matches!(succeed(&job).await, Outcome::Ran(_)));
        let migration = cluster.begin_migration("redbaton:{x}");

        assert!(job.reset().await.unwrap());

        migration.finish();
        assert!(!job.reset().await.unwrap());
    });
}
