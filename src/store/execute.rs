//! The ability to run a holder's own commands in the store that has its lock.

use futures::future::BoxFuture;

use super::InFlight;
use crate::values::{Pipeline, Replies, Result, Token};

pub(crate) trait Executor: Sync {
    /// Refuses commands that cannot be run under this lock. No I/O.
    fn check_commands(&self, pipeline: &Pipeline) -> Result<()>;

    fn execute<'a>(
        &'a self,
        pipeline: &'a Pipeline,
        execution: Execution,
        request: InFlight,
    ) -> BoxFuture<'a, Result<Executed>>;
}

/// One call under one grant.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Execution {
    pub token: Token,
    /// A call runs once, and never after one with a greater serial.
    pub serial: u64,
    /// Nor does it run after an [`Update`](super::Update) with a greater revision.
    pub revision: u64,
}

pub(crate) enum Executed {
    Yes(Replies),
    /// The store has heard of a later call or revision.
    Outdated,
    Lost,
}
