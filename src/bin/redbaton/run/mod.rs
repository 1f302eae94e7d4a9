//! `run`: a command under a lock.
//!
//! Three processes take part. This one holds the lock. The command leads a process group, so that
//! one signal reaches all that it starts. A watchdog, in a third group, kills the command's group if
//! this process dies or stops reporting renewals.

mod acquire;
mod group;
mod launch;
mod signals;
mod supervise;
mod terminal;
mod watchdog;

use nix::sys::signal::Signal;
use redbaton::ErrorKind;

use self::group::{Ending, Group};
pub use self::{launch::launch, signals::Signals, watchdog::watch};
use crate::{
    args::Job,
    deployment::Deployment,
    failure::{Exit, Failure},
    output::note,
};

pub async fn run(deployment: Deployment, job: Job, mut signals: Signals) -> Result<Exit, Failure> {
    // Looked up now: after an upgrade during the wait, the system would name a deleted file.
    let program = std::env::current_exe()?;
    let acquired = tokio::select! {
        acquired = acquire::acquire(&deployment, &job) => Ok(acquired?),
        signal = signals.interruption() => Err(signal),
    };
    let guard = match acquired {
        Ok(Some(guard)) => guard,
        Ok(None) => return Ok(Exit(job.conflict_exit_code)),
        Err(signal) => {
            deployment.close().await;
            signals::undergo(signal);
            return Ok(Exit::signalled(signal));
        }
    };

    let group = Group::prepare(&program, &job.command, guard.token())?;
    let ending = supervise::supervise(group, &program, &guard, &job, &mut signals).await?;
    match guard.unlock().await {
        Ok(()) => {}
        Err(error) if error.kind() == ErrorKind::Lost => return Err(error.into()),
        Err(error) => note(format_args!("the lock is left to expire: {error}")),
    }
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
