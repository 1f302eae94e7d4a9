//! Locking, working and releasing in one call.

use std::{borrow::Borrow, pin::pin};

use super::{guard::Guard, request::Request};
use crate::{
    engine::{SCOPED_WORK, block_on},
    values::{Loss, Result},
};

/// What became of work that was started under a lock. From [`Request::run`].
///
/// Work either finishes or does not, so no case will be added and a match needs no wildcard.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "the work may have been interrupted"]
pub enum Run<T> {
    /// The work ran to its end.
    Finished {
        /// What it gave.
        output: T,
        /// `None` if the lock stood to the end. Otherwise the last of the work may not have been
        /// exclusive.
        loss: Option<Loss>,
    },
    /// The lock was lost, and the work was dropped part-way. What it had sent may still arrive.
    Interrupted(Loss),
}

impl<G: Borrow<Guard> + Into<Guard>> Request<'_, G> {
    /// Takes the lock, runs `work` with its guard for as long as the hold stands, and releases it.
    ///
    /// Finished work keeps its output whatever becomes of the release, which goes on in the
    /// background if the server cannot be reached. Work that [detaches](Guard::detach) its guard runs
    /// to its end.
    ///
    /// ```
    /// # use redbaton::{Run, Token};
    /// # async fn charge(_: Option<Token>) -> u64 { 7 }
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> redbaton::Result<()> {
    /// # let server = redbaton_testkit::Server::start();
    /// # let client = redbaton::Client::connect(server.url()).await?;
    /// match client.mutex("order:42").lock().run(async |guard| charge(guard.token()).await).await? {
    ///     Run::Finished { output, loss: None } => println!("receipt {output}"),
    ///     Run::Finished { output, loss: Some(loss) } => println!("receipt {output}, but {loss}"),
    ///     Run::Interrupted(loss) => println!("stopped part-way: {loss}"),
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The request's own, or [`Lost`](crate::ErrorKind::Lost) if the hold ended before the work could
    /// begin. **After any error the work has not started.**
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, so is the work, and the lock is released in the background.
    pub async fn run<T>(self, work: impl AsyncFnOnce(&G) -> T) -> Result<Run<T>> {
        run_and_release(self.await?, work).await
    }

    /// [`run`](Self::run) for code that is not async. Such work cannot be stopped from outside, so
    /// it always finishes, and should check [`is_held`](Guard::is_held) as it goes.
    ///
    /// # Errors
    ///
    /// As for [`wait`](Self::wait). After any error the work has not started.
    pub fn run_blocking<T>(self, work: impl FnOnce(&G) -> T) -> Result<Run<T>> {
        run_and_release_blocking(self.wait()?, work)
    }
}

impl<G: Borrow<Guard> + Into<Guard>> Request<'_, Option<G>> {
    /// As for a request that waits. If the lock is busy it gives `None`, and the work does not start.
    pub async fn run<T>(self, work: impl AsyncFnOnce(&G) -> T) -> Result<Option<Run<T>>> {
        let Some(held) = self.await? else { return Ok(None) };
        run_and_release(held, work).await.map(Some)
    }

    /// As for a request that waits. If the lock is busy it gives `None`, and the work does not start.
    pub fn run_blocking<T>(self, work: impl FnOnce(&G) -> T) -> Result<Option<Run<T>>> {
        self.wait()?.map(|held| run_and_release_blocking(held, work)).transpose()
    }
}

async fn run_and_release<G: Borrow<Guard> + Into<Guard>, T>(
    held: G,
    work: impl AsyncFnOnce(&G) -> T,
) -> Result<Run<T>> {
    let mut has_started = false;
    let outcome = {
        let mut work = pin!(SCOPED_WORK.scope((), async {
            has_started = true;
            work(&held).await
        }));
        match held.borrow().poll_while_held(&mut work).await {
            // Only the work can have detached its guard, and to drop it now would lose the ticket.
            Err(error) if error.loss() == Some(Loss::Detached) => Ok(work.await),
            outcome => outcome,
        }
    };
    match outcome {
        Ok(output) => Ok(finish(held.into(), output).await),
        Err(error) if has_started => Ok(Run::Interrupted(error.loss().unwrap_or(Loss::Closed))),
        Err(error) => Err(error),
    }
}

fn run_and_release_blocking<G: Borrow<Guard> + Into<Guard>, T>(
    held: G,
    work: impl FnOnce(&G) -> T,
) -> Result<Run<T>> {
    held.borrow().check()?;
    let output = held.borrow().run_to_end(|| SCOPED_WORK.sync_scope((), || work(&held)));
    // The wait for the lock has shown that this thread may block, so this gives no error.
    block_on("Request::run_blocking", async { Ok(finish(held.into(), output).await) })
}

async fn finish<T>(guard: Guard, output: T) -> Run<T> {
    let known = guard.loss();
    // Only the release shows that the server had lost the hold unnoticed. Any other loss that it
    // reports came after the work.
    let found = guard.unlock().await.err().and_then(|error| error.loss());
    Run::Finished { output, loss: known.or(found.filter(|loss| *loss == Loss::Revoked)) }
}
