//! What drivers report about a round.

use std::collections::HashMap;
use std::time::Duration;

use crate::Histogram;

#[derive(Debug, Default)]
pub struct Tally {
    /// Cycles that ended within the measured span.
    pub measured: u64,
    pub cycles: u64,
    pub writes: u64,
    pub overlaps: u64,
    pub compiling: Duration,
    pub waits: Histogram,
}

impl Tally {
    pub(crate) fn parse(reply: &str) -> Option<Self> {
        let fields: HashMap<_, _> =
            reply.split(' ').map(|word| word.split_once('=')).collect::<Option<_>>()?;
        let number = |key| fields.get(key)?.parse().ok();
        Some(Self {
            measured: number("measured")?,
            cycles: number("cycles")?,
            writes: number("writes")?,
            overlaps: number("overlaps")?,
            compiling: Duration::from_millis(number("jit_ms")?),
            waits: Histogram::parse(fields.get("waits")?)?,
        })
    }

    pub fn sum(tallies: &[Self]) -> Self {
        let mut sum = Self::default();
        for tally in tallies {
            sum.measured += tally.measured;
            sum.cycles += tally.cycles;
            sum.writes += tally.writes;
            sum.overlaps += tally.overlaps;
            sum.compiling += tally.compiling;
            sum.waits.add(&tally.waits);
        }
        sum
    }
}
