//! Warms the drivers up, and measures one row.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use harness::{Driver, Histogram, Kind, Library, Names, Plan, Spread, Tally, Window};

use crate::rig::{ClientUsage, Rig};
use crate::rows::{Entrant, Route, Row, Servers};

/// A JVM counts as warm once it compiles for less than this share of the time.
const WARM: f64 = 0.02;

#[derive(Clone, Copy)]
pub struct Schedule {
    pub rounds: usize,
    pub round: Duration,
    /// The longest that the JVMs are warmed before the first row. Each row adds up to a fifth of it.
    pub warm_up: Duration,
}

/// One entrant's figures from one round.
pub struct Sample {
    pub rate: f64,
    /// The cycles of the least-served process, as a fraction of an equal share.
    pub least_share: f64,
    pub client_seconds: f64,
    pub server_seconds: f64,
    pub commands: f64,
    pub reads: f64,
    /// The share of the round that the mean process spent compiling.
    pub compiling: f64,
    pub cycles: u64,
    waits: Histogram,
}

/// One entrant's figures in one row.
pub struct Score {
    pub entrant: Entrant,
    pub samples: Vec<Sample>,
    /// The waits of all rounds together.
    pub waits: Histogram,
    pub resident_mib: f64,
}

pub struct Outcome {
    pub row: Row,
    pub scores: Vec<Score>,
}

impl Score {
    pub fn spread(&self, figure: impl Fn(&Sample) -> f64) -> Spread {
        Spread::of(self.samples.iter().map(figure))
    }

    pub fn rate(&self) -> Spread {
        self.spread(|sample| sample.rate)
    }

    /// The ratio of their throughputs. It is taken within each round, as a machine's speed drifts.
    pub fn against(&self, other: &Self) -> f64 {
        let rounds = self.samples.iter().zip(&other.samples);
        Spread::of(rounds.map(|(ours, theirs)| ours.rate / theirs.rate)).median
    }

    pub fn least_share(&self) -> f64 {
        self.spread(|sample| sample.least_share).median
    }
}

impl Outcome {
    pub fn ours(&self) -> impl Iterator<Item = &Score> {
        self.scores.iter().filter(|score| score.entrant.library == Library::Redbaton)
    }

    /// The last release's, with the same kind of lock.
    pub fn baseline(&self, ours: &Score) -> Option<&Score> {
        let baseline = Entrant { library: Library::Baseline, ..ours.entrant };
        self.scores.iter().find(|score| score.entrant == baseline)
    }

    /// The one that stands for this lock of ours.
    pub fn least_script(&self, ours: &Score) -> Option<&Score> {
        let is_simple = |score: &Score| score.entrant.kind == Kind::Simple;
        let mut least = self.scores.iter().filter(|score| score.entrant.library == Library::Least);
        least.find(|least| is_simple(least) == is_simple(ours))
    }
}

fn fresh_name() -> String {
    static ROUNDS: AtomicU32 = AtomicU32::new(0);
    format!("bench-{}", ROUNDS.fetch_add(1, Ordering::Relaxed))
}

/// Panics unless the board catches `library`'s driver when it takes no lock.
pub fn prove_the_check(rig: &mut Rig, library: Library) {
    rig.staff(library, 2);
    let drivers = rig.drivers(library, 2);
    let plan = Plan { work: Duration::from_millis(1), ..Plan::shared(Kind::None, 1) };
    rig.board.clear();
    Driver::prepare(drivers, plan, &rig.urls(Route::DIRECT, library), &fresh_name());
    let window = Window { settle: Duration::ZERO, measure: Duration::from_millis(200) };
    let sum = Tally::sum(&Driver::go(drivers, window));
    let caught = sum.overlaps > 0 && rig.board.updates() < sum.writes;
    assert!(caught, "the exclusion check missed {library}'s driver running with no lock");
}

/// Runs Redisson's share of `rows` until its compilers go quiet, or `limit` has passed.
pub fn warm_jvms(rig: &mut Rig, rows: &[Row], limit: Duration) {
    let takes_part = |row: &&Row| row.entrants.iter().any(|e| e.library == Library::Redisson);
    let mut drills: Vec<_> = rows.iter().filter(takes_part).cloned().collect();
    // A Cluster client runs other code.
    let code = |row: &Row| (row.plan.kind as u8, row.route.servers as u8);
    drills.sort_by_key(|row| (code(row), usize::MAX - row.processes));
    drills.dedup_by_key(|row| code(row));
    let started = Instant::now();
    while !drills.is_empty() && started.elapsed() < limit {
        drills.retain(|row| {
            // Contention would leave each process too few cycles to get its code compiled.
            let plan = Plan { tasks: 4, names: Names::Own, work: Duration::ZERO, ..row.plan };
            let route = Route { servers: row.route.servers, ..Route::DIRECT };
            let drill = Row { plan, route, ..row.clone() };
            let entrant = Entrant::new(Library::Redisson, plan.kind);
            rig.staff(entrant.library, drill.processes);
            sample(rig, &drill, entrant, Duration::from_secs(2)).compiling > WARM
        });
    }
}

/// Runs the row unmeasured: once, or for a JVM until it stays quiet or `limit` has passed.
fn warm_for_row(rig: &mut Rig, row: &Row, entrant: Entrant, limit: Duration) {
    // Compilation comes in bursts, so one quiet second shows little.
    let needed = if entrant.library == Library::Redisson { 4 } else { 1 };
    let (started, mut quiet) = (Instant::now(), 0);
    loop {
        let is_quiet = sample(rig, row, entrant, Duration::from_secs(1)).compiling <= WARM;
        quiet = if is_quiet { quiet + 1 } else { 0 };
        if quiet == needed || started.elapsed() >= limit {
            return;
        }
    }
}

/// Gives each entrant a turn in each round, and starts each round with a different one.
pub fn row(rig: &mut Rig, row: &Row, schedule: Schedule) -> Outcome {
    let schedule =
        row.only_round.map_or(schedule, |round| Schedule { rounds: 1, round, ..schedule });
    rig.keep_only_jvms();
    if row.route.servers == Servers::FiveMasters {
        rig.wait_until_mature();
    }
    rig.servers(row.route).iter().for_each(|server| server.run(&["FLUSHALL"]));
    let mut scores = Vec::new();
    for &entrant in &row.entrants {
        rig.staff(entrant.library, row.processes);
        warm_for_row(rig, row, entrant, schedule.warm_up / 5);
        let waits = Histogram::default();
        scores.push(Score { entrant, samples: Vec::new(), waits, resident_mib: 0.0 });
    }
    for round in 0..schedule.rounds {
        for turn in 0..row.entrants.len() {
            let score = &mut scores[(round + turn) % row.entrants.len()];
            let sample = sample(rig, row, score.entrant, schedule.round);
            score.waits.add(&sample.waits);
            score.samples.push(sample);
        }
    }
    for score in &mut scores {
        let clients = ClientUsage::of(rig.drivers(score.entrant.library, row.processes));
        score.resident_mib = clients.resident_mib / row.processes as f64;
    }
    Outcome { row: row.clone(), scores }
}

fn sample(rig: &Rig, row: &Row, entrant: Entrant, measure: Duration) -> Sample {
    let drivers = rig.drivers(entrant.library, row.processes);
    let plan = Plan { kind: entrant.kind, ..row.plan };
    rig.board.clear();
    Driver::prepare(drivers, plan, &rig.urls(row.route, entrant.library), &fresh_name());
    let clients_before = ClientUsage::of(drivers);
    let (before, started) = (rig.usage(row.route), Instant::now());
    let tallies = Driver::go(drivers, Window { settle: entrant.settle, measure });
    let (elapsed, after) = (started.elapsed(), rig.usage(row.route));
    let clients = ClientUsage::of(drivers);

    let sum = Tally::sum(&tallies);
    assert_eq!(sum.overlaps, 0, "{} let holders overlap", entrant.label());
    assert_eq!(rig.board.updates(), sum.writes, "{} lost updates", entrant.label());
    let least = tallies.iter().map(|tally| tally.measured).min().unwrap_or(0);
    let (cycles, processes) = (sum.cycles as f64, row.processes as f64);
    Sample {
        rate: sum.measured as f64 / measure.as_secs_f64(),
        least_share: least as f64 * processes / sum.measured.max(1) as f64,
        client_seconds: (clients.cpu - clients_before.cpu).as_secs_f64() / cycles,
        server_seconds: (after.cpu_seconds - before.cpu_seconds) / cycles,
        commands: (after.commands - before.commands) / cycles,
        reads: (after.reads - before.reads) / cycles,
        compiling: sum.compiling.div_duration_f64(elapsed) / processes,
        cycles: sum.cycles,
        waits: sum.waits,
    }
}
