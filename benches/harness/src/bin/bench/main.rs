//! The benchmark behind `scripts/bench`. `docs/benchmarks.md` explains the method.

mod chart;
mod dead_waiters;
mod delay;
mod failover;
mod measure;
mod options;
mod publish;
mod report;
mod rig;
mod rows;
mod scaling;
mod setting;
mod summary;
mod targets;

use std::panic::{self, AssertUnwindSafe};
use std::thread;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use clap::Parser;

use crate::dead_waiters::Vigil;
use crate::measure::Schedule;
use crate::options::{Options, Selection};
use crate::report::Report;
use crate::rig::Rig;
use crate::rows::Route;

struct Run {
    selection: Selection,
    schedule: Schedule,
    rig: Rig,
    report: Report,
    started: Instant,
}

fn main() -> Result<()> {
    let options = Options::parse();
    if options.publish {
        return publish::to_docs();
    }
    let selection = options.selection()?;
    selection.libraries.iter().try_for_each(|library| library.build())?;
    if options.build_only {
        return Ok(());
    }

    let (rig, schedule) = (Rig::start()?, options.schedule());
    let setting = setting::describe(&rig.servers(Route::DIRECT)[0], &selection.libraries, schedule);
    let report = Report { setting, ..Report::default() };
    let mut run = Run { selection, schedule, rig, report, started: Instant::now() };
    run.side_by_side()?;
    run.the_rest();
    run.failovers();

    print!("{}", run.report);
    let dir = publish::save(&run.report)?;
    run.announce(&format!("the tables and the chart are in {}", dir.display()));
    ensure!(run.report.failures.is_empty(), "failed: {}", run.report.failures.join(", "));
    Ok(())
}

/// Turns a panic, which has printed its cause, into an error, so that other rows still run.
fn contain<T>(work: impl FnOnce() -> T) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).map_err(|_| anyhow!("see the cause above"))
}

impl Run {
    fn announce(&self, step: &str) {
        eprintln!("[{:3} s] {step}", self.started.elapsed().as_secs());
    }

    fn record<T>(&mut self, row: &str, result: Result<T>) -> Option<T> {
        if let Err(error) = &result {
            self.announce(&format!("{row} failed: {error:#}"));
            self.report.failures.push(row.to_owned());
        }
        result.ok()
    }

    fn side_by_side(&mut self) -> Result<()> {
        let (rows, schedule) = (self.selection.rows.clone(), self.schedule);
        self.announce("warming up");
        for &library in &self.selection.libraries {
            measure::prove_the_check(&mut self.rig, library);
        }
        measure::warm_jvms(&mut self.rig, &rows, schedule.warm_up);
        for row in &rows {
            self.announce(&row.name);
            let outcome = contain(|| measure::row(&mut self.rig, row, schedule));
            match self.record(&row.name, outcome) {
                Some(outcome) => self.report.outcomes.push(outcome),
                None => self.rig = Rig::start()?,
            }
            publish::save(&self.report)?;
        }
        Ok(())
    }

    fn failovers(&mut self) {
        let libraries = self.selection.failover.clone();
        for event in failover::Event::ALL.into_iter().filter(|_| !libraries.is_empty()) {
            self.announce(&format!("{}: {}", failover::NAME, event.title()));
            let trial = self.record(failover::NAME, contain(|| event.inflict_on(&libraries)));
            self.report.trials.extend(trial);
        }
    }

    /// Runs the scaling experiments while the survivors of `dead-waiters` sit idle.
    fn the_rest(&mut self) {
        let mut vigils = Vec::new();
        for library in self.selection.dead_waiters.clone() {
            self.announce(&format!("{}: {library}", dead_waiters::NAME));
            let drivers = self.rig.surrender(library, dead_waiters::PROCESSES);
            let vigil = contain(|| Vigil::begin(library, drivers, self.schedule.rounds));
            if let Some(vigil) = self.record(dead_waiters::NAME, vigil) {
                vigils.push(thread::spawn(|| vigil.wait()));
            }
        }
        let mut batches: Vec<_> = self.selection.timed.iter().map(|&name| vec![name]).collect();
        batches.push(self.selection.watched.clone());
        for batch in batches {
            let start = |name: &'static str| {
                self.announce(name);
                (name, thread::spawn(move || scaling::run(name)))
            };
            for (name, experiment) in batch.into_iter().map(start).collect::<Vec<_>>() {
                let checks = self.record(name, join(experiment).flatten());
                self.report.scaling.extend(checks.unwrap_or_default());
            }
        }
        for vigil in vigils {
            let recovery = self.record(dead_waiters::NAME, join(vigil));
            self.report.recoveries.extend(recovery);
        }
    }
}

fn join<T>(thread: thread::JoinHandle<T>) -> Result<T> {
    thread.join().map_err(|_| anyhow!("see the cause above"))
}
