//! `run`: a command under a lock.
//!
//! Four processes take part. This one holds the lock. The command leads a process group, so that
//! one signal reaches all that it starts. A watchdog, in a third group, kills the command's group if
//! this process dies or stops reporting renewals. A witness, in the command's group, tells whether
//! that was asked to stop.

mod acquire;
mod group;
mod launch;
mod signals;
mod supervise;
mod terminal;
mod watchdog;
mod witness;

use nix::sys::signal::Signal;
use redbaton::ErrorKind;

use self::{
    acquire::{Acquired, Held},
    group::{Ending, Group},
    launch::StartReport,
    supervise::Timing,
};
pub use self::{launch::launch, signals::Signals, watchdog::watch, witness::witness};
use crate::{
    args::Job,
    deployment::Deployment,
    failure::{Exit, Failure},
    output::note,
};

pub async fn run(deployment: Deployment, job: Job, mut signals: Signals) -> Result<Exit, Failure> {
    // Looked up now: after an upgrade during the wait, the system would name a deleted file.
    let program = std::env::current_exe()?;
    if job.max_hold.is_some_and(|span| span.is_zero()) {
        return Err(Failure::new(Exit::USAGE, "--max-hold 0 would leave the command no time"));
    }
    let timing = Timing::of(job.lease.unwrap_or(deployment.lease), job.max_hold);
    let (report, report_end) = StartReport::new()?;
    let acquired = tokio::select! {
        acquired = acquire::acquire(&deployment, &job, &timing) => Ok(acquired?),
        signal = signals.interruption() => Err(signal),
    };
    let held = match acquired {
        Ok(Acquired::Held(held)) => held,
        Ok(Acquired::Busy) => return Ok(Exit(job.conflict_exit_code)),
        Ok(Acquired::Done) => return Ok(Exit::SUCCESS),
        Err(signal) => {
            deployment.close().await;
            signals::undergo(signal);
            return Ok(Exit::signalled(signal));
        }
    };

    let ending = async {
        let group = Group::prepare(&program, &job.command, held.token(), report_end)?;
        supervise::supervise(group, &program, &held, &job.name, &timing, &mut signals).await
    };
    let ending = ending.await;
    let has_succeeded = matches!(ending, Ok(Ending::Exited(Exit::SUCCESS)));
    if !has_succeeded && (job.release_on_failure || !report.has_started()) {
        held.waive_min_hold();
    }
    let ending = ending?;
    release(held, has_succeeded).await?;
    Ok(match ending {
        Ending::Exited(exit) => exit,
        Ending::Killed(signal) => {
            // A shell abandons a script or a loop on Ctrl-C only if its child died of the signal.
            if signal == Signal::SIGINT {
                signals::undergo(signal);
            }
            Exit::signalled(signal)
        }
    })
}

async fn release(held: Held, has_succeeded: bool) -> Result<(), Failure> {
    let guard = match held {
        Held::Once(job) if has_succeeded => {
            if let Err(error) = job.complete().await {
                note(format_args!("the command may run again: {error}"));
            }
            return Ok(());
        }
        Held::Once(job) => job.into(),
        Held::Lock(guard) => guard,
    };
    match guard.unlock().await {
        Err(error) if error.kind() == ErrorKind::Lost => return Err(error.into()),
        Err(error) => note(format_args!("the lock is left to expire: {error}")),
        Ok(()) => {}
    }
    Ok(())
}
