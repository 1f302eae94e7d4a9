//! Running a holder's own commands, so that none can take effect once its guard has gone.
//!
//! A call whose outcome is unknown may still be on its way. Three things turn it away: a later call,
//! which has a greater serial; the end of a re-entry, which raises the revision; and a release, which
//! for that reason is not replaced by a local hand-off.

use std::{mem, sync::Arc};

use super::hold::Hold;
use crate::{
    env::Mutex,
    store::{Doubt, Executed, Execution, Executor},
    values::{Error, ErrorKind, Mode, Pipeline, Replies, Result, Token},
};

/// The calls of one lease.
#[derive(Default)]
pub(super) struct Executions {
    /// The last serial. It is locked during a call, since the server remembers only the last one.
    serial: tokio::sync::Mutex<u64>,
    /// Of the calls since the last one that was answered. One is raised while it may yet take effect.
    doubt: Mutex<Vec<Doubt>>,
}

impl Executions {
    pub fn is_in_doubt(&self) -> bool {
        self.doubt.lock().iter().any(Doubt::is_raised)
    }

    fn begin(&self) -> Doubt {
        let doubt = Doubt::default();
        let mut unsettled = self.doubt.lock();
        // One that is raised stays so, and stands for all.
        unsettled.retain(Doubt::is_raised);
        unsettled.truncate(1);
        unsettled.push(doubt.clone());
        doubt
    }
}

impl Hold {
    pub async fn execute(&self, pipeline: &Pipeline) -> Result<Replies> {
        let lease = &self.lease;
        let (Some(executor), Some(token), Mode::Exclusive) =
            (lease.claim.executor(), lease.token(), self.mode)
        else {
            return Err(Error::invalid(format!(
                "commands cannot run under {}: that needs an exclusive hold of a mutex, or of a \
                 reentrant, fair or write lock",
                self.identity(),
            )));
        };
        executor.check_commands(pipeline)?;
        self.check()?;
        let executions = Arc::clone(lease.state.lock().extras().executions.get_or_insert_default());
        let mut serial = executions.serial.lock().await;
        *serial += 1;
        let doubt = executions.begin();
        let serial = &*serial;
        let attempt = || self.execute_once(executor, pipeline, token, *serial, &doubt);
        match self.engine.call(self.identity(), attempt).await {
            Ok(replies) => {
                // The server has heard this serial, so it turns away every earlier call that is still to come.
                executions.doubt.lock().clear();
                Ok(replies)
            }
            Err(error)
                if doubt.is_raised() && (error.is_outage() || error.kind() == ErrorKind::Lost) =>
            {
                let message = format!("the commands may or may not have run: {error}");
                Err(error.restated(ErrorKind::Unavailable, message))
            }
            Err(error) => Err(error),
        }
    }

    async fn execute_once(
        &self,
        executor: &dyn Executor,
        pipeline: &Pipeline,
        token: Token,
        serial: u64,
        doubt: &Doubt,
    ) -> Result<Replies> {
        let mut refused = None;
        let mut may_restore = true;
        loop {
            self.check()?;
            let revision = self.lease.state.lock().revision;
            let execution = Execution { token, serial, revision };
            match executor.execute(pipeline, execution, doubt.request()).await? {
                Executed::Yes(replies) => return Ok(replies),
                // The update for another of the owner's holds overtook it.
                Executed::Outdated if refused.replace(revision) != Some(revision) => {}
                // The master may have forgotten the hold. A renewal then puts it back.
                Executed::Lost if mem::take(&mut may_restore) => {
                    self.lease.update_server(None).await?;
                    // With the hold, the master has forgotten whether an unanswered copy has run.
                    if doubt.is_raised() {
                        return Err(Error::new(ErrorKind::Lost, "the server forgot the hold"));
                    }
                }
                Executed::Outdated | Executed::Lost => return Err(self.revoke()),
            }
        }
    }
}
