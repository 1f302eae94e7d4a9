//! The `redbaton` command. It uses only the library's public API.

#[cfg(not(unix))]
compile_error!("the redbaton command needs Unix signals and process groups");

mod args;
mod deployment;
mod doctor;
mod duration;
mod failure;
mod inspect;
mod json;
mod output;
mod report;
mod run;
mod table;

use std::process::ExitCode;

use self::{
    args::{Action, Args},
    deployment::Deployment,
    failure::{Exit, Failure},
};

fn main() -> ExitCode {
    args::parse().and_then(perform).unwrap_or_else(Failure::report).into()
}

fn perform(Args { connection, action }: Args) -> Result<Exit, Failure> {
    let deployment = || Deployment::new(&connection);
    match action {
        Action::Run(job) => {
            // Before any thread starts, so that all inherit the signal mask.
            let signals = run::Signals::intercept()?;
            block_on(run::run(deployment()?, job, signals))
        }
        Action::List(list) => block_on(inspect::list(&deployment()?, list)),
        Action::Status { name, format } => block_on(inspect::status(&deployment()?, &name, format)),
        Action::Unlock { name, force, format } => {
            block_on(inspect::unlock(&deployment()?, &name, force, format))
        }
        Action::Doctor { format } => block_on(doctor::doctor(&deployment()?, format)),
        Action::Launch { parent, command } => run::launch(parent, &command),
        Action::Watchdog { group } => run::watch(group),
    }
}

/// Runs on the main thread, whose end is what a child's parent-death signal waits for.
fn block_on(work: impl Future<Output = Result<Exit, Failure>>) -> Result<Exit, Failure> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}
