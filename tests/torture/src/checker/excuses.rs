//! The times at which a broken assumption suspends a guarantee.
//!
//! From outside, the suite cannot see the clients' checks, as the simulation does. It goes by what each worker
//! could know:
//!
//! | After | A grant may overlap another hold |
//! |---|---|
//! | A failover | Only a ticket or a minimum hold |
//! | A restart from an old snapshot | Never |
//! | A restart with no data | Never, if every worker has locked there before. Otherwise, and on most nodes of a quorum, for one lease |
//! | `FLUSHALL` | For a second, if every worker has locked there before. Otherwise, and on a Cluster, for one lease |
//! | A step of the clock by under a second, or a name that moves and comes back | For one lease |

use std::time::Duration;

use super::Rules;
use crate::{
    clock::Span,
    history::{Entry, Exposure, Fault, Grant, Harm},
};

pub struct Excuses<'a> {
    /// The faults that did harm, in order of their start.
    faults: Vec<&'a Fault>,
    /// How long a promise made before a fault's end can outlive it.
    aftermath: Duration,
}

impl<'a> Excuses<'a> {
    pub fn new(faults: &'a [Fault], rules: Rules) -> Self {
        let mut faults: Vec<_> = faults.iter().collect();
        faults.retain(|fault| fault.harm > Harm::Nothing || fault.exposure != Exposure::Nothing);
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

    /// Whether a grant in this time could meet a hold that the server has forgotten.
    pub fn expose(&self, time: Span) -> bool {
        self.faults
            .iter()
            .any(|fault| matches!(fault.exposure, Exposure::Grants(span) if span.touches(time)))
    }

    /// Whether `party` may have been in an overlap for all of `span`.
    pub fn allow_overlap(&self, party: &Grant, span: Span) -> bool {
        let with_aftermath = |it: Span| Span { from: it.from, to: it.to + self.aftermath };
        self.faults.iter().any(|fault| match fault.exposure {
            Exposure::Nothing => false,
            Exposure::Reservations => {
                party.entry == Entry::Reserved && with_aftermath(fault.span).contains(span)
            }
            Exposure::Grants(exposed) => {
                // Any but a direct grant can stem from an earlier one.
                let origin =
                    if party.entry == Entry::Direct { exposed } else { with_aftermath(exposed) };
                origin.contains(Span::at(party.at)) && with_aftermath(exposed).contains(span)
            }
        })
    }

    fn windows(&self, harm: Harm) -> impl Iterator<Item = Span> {
        let faults = self.faults.iter().filter(move |fault| fault.harm >= harm);
        faults.map(|fault| Span { from: fault.span.from, to: fault.span.to + self.aftermath })
    }
}
