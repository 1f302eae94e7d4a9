//! A future that takes options until it is first polled.

use std::{
    mem,
    pin::Pin,
    task::{Context, Poll, ready},
};

use crate::{
    engine::forked,
    env::Process,
    values::{Error, Result},
};

pub(super) enum Deferred<Plan, F> {
    Planned(Plan),
    Running(Work<F>),
    /// It finished, or it was changed after it had started.
    Spent,
}

/// A forked child neither polls nor drops it, as that takes mutexes which may be locked there for good.
pub(super) struct Work<F> {
    future: Option<F>,
    process: Option<Process>,
}

impl<F> Work<F> {
    fn has_forked(&self) -> bool {
        self.process.as_ref().is_some_and(Process::has_forked)
    }

    #[inline]
    fn poll<T>(&mut self, context: &mut Context<'_>) -> Poll<Result<T>>
    where
        F: Future<Output = Result<T>> + Unpin,
    {
        let is_ours = !self.has_forked();
        match &mut self.future {
            Some(future) if is_ours => Pin::new(future).poll(context),
            _ => Poll::Ready(Err(forked())),
        }
    }
}

impl<F> Drop for Work<F> {
    fn drop(&mut self) {
        if self.has_forked() {
            mem::forget(self.future.take());
        }
    }
}

impl<Plan, T, F: Future<Output = Result<T>> + Unpin> Deferred<Plan, F> {
    pub fn change(&mut self, set: impl FnOnce(&mut Plan)) {
        match self {
            Self::Planned(plan) => set(plan),
            started => *started = Self::Spent,
        }
    }

    #[inline]
    pub fn poll(
        &mut self,
        context: &mut Context<'_>,
        start: impl FnOnce(Plan) -> Result<F>,
    ) -> Poll<Result<T>> {
        if let Self::Planned(_) = self
            && let Self::Planned(plan) = mem::replace(self, Self::Spent)
        {
            *self = Self::Running(Work {
                future: Some(start(plan)?),
                process: Process::current().ok(),
            });
        }
        let Self::Running(work) = self else {
            let message = "it has finished, or was given an option after it had started";
            return Poll::Ready(Err(Error::invalid(message)));
        };
        let outcome = ready!(work.poll(context));
        *self = Self::Spent;
        Poll::Ready(outcome)
    }
}
