//! The times at which a broken assumption suspends a guarantee.

use std::time::Duration;

use super::Rules;
use crate::{
    clock::Span,
    history::{Fault, Harm},
};

pub struct Excuses<'a> {
    /// The faults that did harm, in order of their start.
    faults: Vec<&'a Fault>,
    /// How long a promise made before a fault's end can outlive it.
    aftermath: Duration,
}

impl<'a> Excuses<'a> {
    pub fn new(faults: &'a [Fault], rules: Rules) -> Self {
        let mut faults: Vec<_> = faults.iter().filter(|fault| fault.harm > Harm::Nothing).collect();
        faults.sort_by_key(|fault| fault.span.from);
        Self { faults, aftermath: rules.lease.max(rules.waiter_timeout) }
    }

    /// Whether faults of at least this harm account for all of `span`.
    pub fn cover(&self, harm: Harm, mut span: Span) -> bool {
        for window in self.windows(harm) {
            if window.contains(span) {
                return true;
            }
            if window.contains(Span::at(span.from)) {
                span.from = window.to;
            }
        }
        false
    }

    /// Whether a fault of at least this harm may have affected any of `span`.
    pub fn touch(&self, harm: Harm, span: Span) -> bool {
        self.windows(harm).any(|window| window.touches(span))
    }

    fn windows(&self, harm: Harm) -> impl Iterator<Item = Span> {
        let faults = self.faults.iter().filter(move |fault| fault.harm >= harm);
        faults.map(|fault| Span { from: fault.span.from, to: fault.span.to + self.aftermath })
    }
}
