//! A future that takes options until it is first polled.

use std::{
    mem,
    task::{Context, Poll, ready},
};

use futures::{FutureExt, future::BoxFuture};

use crate::values::{Error, Result};

pub(super) enum Deferred<'a, Plan, T> {
    Planned(Plan),
    Running(BoxFuture<'a, Result<T>>),
    /// It finished, or it was changed after it had started.
    Spent,
}

impl<'a, Plan, T> Deferred<'a, Plan, T> {
    pub fn change(&mut self, set: impl FnOnce(&mut Plan)) {
        match self {
            Self::Planned(plan) => set(plan),
            started => *started = Self::Spent,
        }
    }

    pub fn poll(
        &mut self,
        context: &mut Context<'_>,
        start: impl FnOnce(Plan) -> BoxFuture<'a, Result<T>>,
    ) -> Poll<Result<T>> {
        if let Self::Planned(_) = self
            && let Self::Planned(plan) = mem::replace(self, Self::Spent)
        {
            *self = Self::Running(start(plan));
        }
        let Self::Running(work) = self else {
            let message = "it has finished, or was given an option after it had started";
            return Poll::Ready(Err(Error::invalid(message)));
        };
        let outcome = ready!(work.poll_unpin(context));
        *self = Self::Spent;
        Poll::Ready(outcome)
    }
}
