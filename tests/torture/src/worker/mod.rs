//! A worker process: one client, and tasks that use it at random and record what they see.
//!
//! It prints `ready`, and then `done` after each order on its input: `finish` and `close`.

mod environment;
mod homemade;
mod usage;

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    sync::atomic::Ordering,
    time::Duration,
};

use fastrand::Rng;
use futures::future::join_all;
use redbaton::{Client, ClientBuilder, Credentials, Quorum};
use redbaton_testkit::Dns;
use serde::{Deserialize, Serialize};
use tokio::{runtime::Builder, task::JoinHandle};

use self::{environment::Worker, usage::Usage};
use crate::{
    clock::ms,
    plan::{RETENTION, RULES, WORKERS},
    workload::{self, Board, Environment, Habits, Kind, Process, Service, Task, patiently},
};

/// How long progress and tidying may take once every fault has healed. Only a hang should come near it.
const GRACE: Duration = Duration::from_secs(20);
const RESPONSE_TIMEOUT: Duration = Duration::from_millis(250);

/// A worker is given these as JSON, in its one argument.
#[derive(Serialize, Deserialize)]
pub struct Settings {
    pub seat: usize,
    /// Unique among the round's workers, past and present.
    pub serial: u64,
    pub seed: u64,
    pub kinds: Vec<Kind>,
    pub lease: Duration,
    pub replicas: u32,
    pub failover_protection: bool,
    pub store: String,
    pub history: PathBuf,
    pub name_file: PathBuf,
    pub secret_file: PathBuf,
    pub urls: Vec<String>,
}

struct Running {
    name: String,
    handle: JoinHandle<()>,
}

pub fn run(settings: Settings) {
    let mut builder = Builder::new_multi_thread();
    // Two threads race within the client. One is what a small service has, and costs less.
    builder
        .worker_threads(if settings.seat == 2 { 2 } else { 1 })
        .thread_keep_alive(Duration::from_millis(100));
    let runtime = builder.enable_all().build().expect("cannot start a runtime");
    let worker = runtime.block_on(Worker::new(&settings.history, settings.serial, &settings.store));
    let baseline = Usage::measure(runtime.handle());

    let service = runtime.block_on(async { connect(&settings) });
    let process = Process::new(service, workload_settings(&settings), worker.clone());
    let tasks = runtime.block_on(async { spawn_tasks(&settings, &process) });
    println!("ready");

    let mut orders = io::stdin().lines().map_while(Result::ok);
    assert_eq!(orders.next().as_deref(), Some("finish"));
    worker.is_finishing.store(true, Ordering::Relaxed);
    runtime.block_on(finish(tasks, &worker));
    println!("done");

    assert_eq!(orders.next().as_deref(), Some("close"));
    runtime.block_on(async {
        // Sentinel and Cluster each have six processes.
        let servers = if settings.urls[0].starts_with("redis+") { 6 } else { settings.urls.len() };
        usage::await_within(
            baseline.with_idle_client(servers).with_providers(settings.urls.len()),
            "an idle client",
            &worker,
        )
        .await;
        if let Err(error) = process.close().await
            && !worker.explains(&error)
        {
            worker.anomaly(format!("closing failed: {error}"));
        }
        drop(process);
        usage::await_within(baseline, "a closed client", &worker).await;
    });
    println!("done");
}

/// Connects lazily, since a worker may start in the middle of an outage.
fn connect(settings: &Settings) -> Service {
    let client = |url: &String| {
        let secret_file = settings.secret_file.clone();
        let mut builder = by_name(url, settings)
            .credentials(async move || io::Result::Ok(credentials(&secret_file)))
            .lease(settings.lease)
            .failover_protection(settings.failover_protection)
            .waiter_timeout(RULES.waiter_timeout)
            .retention(RETENTION)
            .response_timeout(RESPONSE_TIMEOUT)
            .outage_limit(Duration::from_secs(1));
        if settings.replicas > 0 {
            builder = builder.replicas(settings.replicas, Duration::from_millis(200));
        }
        builder.connect_lazy().expect("the settings are valid")
    };
    match &settings.urls[..] {
        [url] => Service::Client(client(url)),
        urls => {
            let builder =
                Quorum::builder().max_lease(settings.lease).node_timeout(RESPONSE_TIMEOUT);
            Service::Quorum(builder.build(urls.iter().map(client)).expect("the settings are valid"))
        }
    }
}

fn credentials(secret_file: &Path) -> Credentials {
    let credentials = match fs::read_to_string(secret_file) {
        Ok(secret) => Credentials::new("rotated", secret),
        // The default user accepts any password.
        Err(_) => Credentials::new("default", "any"),
    };
    credentials.expires_in(Duration::from_secs(2))
}

/// Reaches a lone server by a name, which a fault can move.
fn by_name(url: &str, settings: &Settings) -> ClientBuilder {
    let address = url.strip_prefix("redis://").and_then(|address| address.parse().ok());
    let Some(usual) = address.filter(|_| settings.urls.len() == 1) else {
        return Client::builder(url);
    };
    let file = settings.name_file.clone();
    Client::builder(Dns::NAME).resolver(move |_| {
        let moved = fs::read_to_string(&file).ok().and_then(|address| address.parse().ok());
        Ok(vec![moved.unwrap_or(usual)])
    })
}

fn workload_settings(settings: &Settings) -> workload::Settings {
    workload::Settings {
        lease: settings.lease,
        permits: RULES.permits,
        least_permits: RULES.permits,
        grace: GRACE / 2,
        round_trip: None,
        loss_delay: ms(750),
        least_trust: Duration::ZERO,
        has_faults: true,
        outlasts_outages: false,
        may_lose_votes: false,
    }
}

fn spawn_tasks(settings: &Settings, process: &Arc<Process>) -> Vec<Running> {
    let mut seeds = Rng::with_seed(settings.seed ^ (settings.serial + 1) << 32);
    let board = Board::default();
    let mut running = Vec::new();
    for &kind in &settings.kinds {
        let habits = habits(kind, settings.lease);
        for group in groups(kind, settings.seat) {
            let task =
                |_| Task::new(String::new(), kind, group, habits, process, &board, seeds.fork());
            let tasks = (0..tasks_per_group(kind)).map(task);
            let handles = match kind {
                // One future, so that they never run in parallel.
                Kind::Latch => {
                    let together = join_all(tasks.map(Task::run));
                    vec![tokio::spawn(async { drop(together.await) })]
                }
                _ if kind.is_homemade() => tasks
                    .map(|task| tokio::spawn(homemade::run(task, settings.urls[0].clone())))
                    .collect(),
                _ => tasks.map(|task| tokio::spawn(task.run())).collect(),
            };
            let name = format!("{kind:?} {group}");
            running
                .extend(handles.into_iter().map(|handle| Running { name: name.clone(), handle }));
        }
    }
    running
}

fn habits(kind: Kind, lease: Duration) -> Habits {
    Habits {
        hold: Duration::ZERO,
        pause: if kind == Kind::Latch { ms(50) } else { Duration::ZERO },
        rarity: match kind {
            // Most unusual things end a run of local hand-offs, which is what a mutex is here to exercise.
            Kind::Mutex => 300,
            Kind::Leader => u32::MAX,
            _ => 12,
        },
        long_hold: lease + RULES.lease,
        long_hold_rarity: 50,
    }
}

/// Three workers contend for each name, so a fault that stalls one worker's names leaves others busy.
fn groups(kind: Kind, seat: usize) -> Vec<usize> {
    let count = match kind {
        Kind::Leader => return vec![0],
        Kind::Mutex | Kind::Red => WORKERS,
        _ => 2,
    };
    (0..count).filter(|group| (0..3).any(|member| (2 * group + member) % WORKERS == seat)).collect()
}

fn tasks_per_group(kind: Kind) -> usize {
    match kind {
        Kind::Mutex => 3,
        Kind::Reentrant | Kind::Fair | Kind::ReadWrite | Kind::Semaphore | Kind::Red => 2,
        // They take their cues from each other.
        Kind::Condition | Kind::Latch => 2,
        _ => 1,
    }
}

/// Every task ends with one more grant, so this is the check on progress.
async fn finish(mut tasks: Vec<Running>, worker: &Worker) {
    let all = async {
        for task in &mut tasks {
            // A panic is in the history already.
            _ = (&mut task.handle).await;
        }
    };
    if patiently(GRACE, all).await.is_none() {
        for task in tasks.iter().filter(|task| !task.handle.is_finished()) {
            worker.anomaly(format!("no progress on {} after the faults healed", task.name));
            task.handle.abort();
        }
    }
}
