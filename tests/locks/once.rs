//! A job that runs until it has succeeded once.

use std::{
    cell::Cell,
    future::{pending, ready},
    time::Duration,
};

use futures::future::try_join_all;
use redbaton::{EntryKind, ErrorKind, Once, Outcome, Turn};
use redbaton_testkit::{Cluster, Proxy, Server, eventually};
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

#[test]
fn only_success_marks_it_done() {
    run(async {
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
    });
}

#[test]
fn a_waiter_runs_it_when_its_host_dies() {
    run(async {
        let Pair { b, server, .. } = pair().await;
        let proxy = Proxy::start(&server);
        let dying =
            start(patient(&proxy.url()).lease(SHORT).connect().await.unwrap().once("x")).await;
        proxy.refuse();

        assert_eq!(succeed(&b.once("x").wait_up_to(NEVER)).await, Outcome::Ran(1));

        assert_eq!(failure(dying.task.await.unwrap()), ErrorKind::Lost);
    });
}

#[test]
fn it_runs_once_in_each_period_of_the_servers_clock() {
    run(async {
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
    });
}

#[test]
fn it_is_forgotten_after_its_time_and_leaves_no_key() {
    run(async {
        let server = Server::start();
        let client = patient(&server.url()).retention(SHORT / 20).connect().await.unwrap();
        let job = client.once("x").remember(SHORT / 2);
        assert_eq!(succeed(&job).await, Outcome::Ran(1));

        eventually("the keys have gone", async || server.keys().is_empty()).await;

        assert_eq!(succeed(&job).await, Outcome::Ran(1));
    });
}

#[test]
fn bad_input_is_refused_before_any_request() {
    run(async {
        let proxy = Proxy::start(&Server::start());
        let client = patient(&proxy.url()).connect_lazy().unwrap();
        let (job, work) = (|| client.once("x"), pending::<Ending>);
        assert_invalid(client.once("").run(work()).await, "empty");
        assert_invalid(job().every(Duration::ZERO).run(work()).await, "period");
        assert_invalid(job().remember(Duration::MAX).run(work()).await, "remember");
        assert_invalid(job().every(NEVER).remember(NEVER).run(work()).await, "not both");
        assert_eq!(proxy.total_connections(), 0);
    });
}

#[test]
fn a_job_in_two_steps_is_listed_as_done_only_once_it_is_complete() {
    run(async {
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
    });
}
