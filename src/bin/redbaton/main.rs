//! The `redbaton` command. It uses only the library's public API.

#[cfg(not(unix))]
compile_error!("the redbaton command needs Unix signals and process groups");

mod args;
mod clock;
mod deployment;
mod doctor;
mod duration;
mod failure;
mod find;
mod hints;
mod json;
mod list;
mod manual;
mod output;
mod report;
mod run;
mod status;
mod table;
mod top;

use std::process::ExitCode;

use self::{
    args::{Action, Args, Internal},
    deployment::Deployment,
    failure::{Exit, Failure},
};

fn main() -> ExitCode {
    let outcome = match args::internal() {
        Some(Internal::Launch { parent, pipe, command }) => run::launch(parent, pipe, &command),
        Some(Internal::Watchdog { group }) => run::watch(group),
        Some(Internal::Witness) => run::witness(),
        None => args::parse().and_then(perform),
    };
    outcome.unwrap_or_else(Failure::report).into()
}

fn perform(Args { connection, action }: Args) -> Result<Exit, Failure> {
    let deployment = || Deployment::new(connection);
    match action {
        Action::Run(job) => {
            // Before any thread starts, so that all inherit the signal mask.
            let signals = run::Signals::intercept()?;
            block_on(run::run(deployment()?, job, signals))
        }
        Action::List(list) => block_on(list::list(&deployment()?, list)),
        Action::Top(top) => block_on(top::top(&deployment()?, top)),
        Action::Status(subject) => block_on(status::status(&deployment()?, subject)),
        Action::Unlock(unlock) => block_on(status::unlock(&deployment()?, unlock)),
        Action::Reset(reset) => block_on(status::reset(&deployment()?, reset)),
        Action::Doctor { format } => block_on(doctor::doctor(&deployment()?, format)),
        Action::Completions { shell } => manual::completions(shell),
        Action::Man { directory } => manual::man(directory),
    }
}

/// Runs on the main thread, whose end is what a child's parent-death signal waits for.
fn block_on(work: impl Future<Output = Result<Exit, Failure>>) -> Result<Exit, Failure> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}
