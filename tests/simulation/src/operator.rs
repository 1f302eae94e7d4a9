//! The seeds about what operators do: resets, `set_permits`, and putting a server's clock right.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use fastrand::Rng;
use redbaton_torture::{
    checker::{Rule, Violation},
    clock::Span,
    history::{Access, Note, Value},
    workload::Kind,
};

use crate::{
    cache::CACHE_SEEDS,
    clock::ms,
    history::{Item, Line},
    plan::{FaultKind, Plan, Regime, Topology, pick},
};

pub const OPERATOR_SEEDS: Range<u64> = 800_000_000..CACHE_SEEDS.start;

impl Plan {
    /// One kind, under faults that lose no write. A call often has to be sent again after its retention.
    pub(crate) fn about_operators(self, rng: &mut Rng) -> Self {
        use {FaultKind::*, Topology::*};
        let kinds = [Kind::Schedule, Kind::ResetJob, Kind::ResetLimiter, Kind::Resize];
        let kind = kinds[self.seed as usize % kinds.len()];
        let topology = pick(rng, &[Standalone, Standalone, Sentinel, Cluster]);
        let mut faults =
            vec![Partition, Reset, LateRequests, PauseClient, RefuseWrites, Restart, MigrateSlot];
        faults.retain(|fault| fault.fits(topology, Regime::Safe, &[kind]) && rng.bool());
        faults.extend([LostReplies; 3]);
        let plan = Self {
            topology,
            regime: Regime::Safe,
            duration: ms(5_000),
            kinds: vec![kind],
            clients: 3,
            tasks: 2,
            pause: ms(pick(rng, &[50, 400])),
            rarity: 20,
            lease: ms(300),
            waiter_timeout: ms(300),
            retention: ms(100),
            response_timeout: ms(pick(rng, &[200, 500])),
            outage_limit: ms(10_000),
            latency: Duration::from_micros(400),
            faults,
            longest_fault: ms(100),
            fault_gap: ms(150),
            ..self
        };
        if kind != Kind::Schedule {
            return plan;
        }
        // The wrong time must outlast the pause that it starts.
        Self { faults: vec![YearAhead], longest_fault: ms(1_000), fault_gap: ms(500), ..plan }
    }
}

struct Call<'a> {
    /// Its place in the history.
    index: usize,
    subject: &'a str,
    access: Access,
    value: Value,
    span: Span,
}

/// Each change from one sighting of a value to the next needs a call of its own, made at that time. So no call takes
/// effect twice or after it has returned, none is without effect, and nothing else changes the value.
///
/// It judges the sightings in the first `length` lines.
pub fn unexplained_changes(lines: &[Line], length: usize) -> Vec<Violation> {
    let calls = lines.iter().enumerate().filter_map(|(index, line)| {
        let Item::Note(Note::Access(access, value, span)) = line.item else { return None };
        Some(Call { index, subject: &line.subject, access, value, span })
    });
    let (sightings, mut writes): (Vec<_>, Vec<_>) = calls.partition(|it| it.access == Access::Saw);
    // Of two writes that would do, the one that lasts longer may yet explain a later change.
    writes.sort_by_key(|write| write.span.to);
    let mut latest = BTreeMap::new();
    let mut violations = Vec::new();
    for seen in sightings.iter().filter(|seen| seen.index < length) {
        let last = latest.entry((seen.subject, seen.value.key)).or_insert(seen);
        // Of two that overlap, either may have been first.
        if seen.span.touches(last.span) {
            continue;
        }
        let before = std::mem::replace(last, seen);
        if before.value == seen.value {
            continue;
        }
        let between = Span { from: before.span.from, to: seen.span.to };
        let cause = writes.iter().position(|write| {
            write.subject == seen.subject
                && write.value == seen.value
                && write.span.touches(between)
        });
        match cause {
            Some(index) if writes[index].access == Access::SetOnce => _ = writes.remove(index),
            Some(_) => {}
            None => violations.push(Violation {
                rule: Rule::Once,
                detail: format!(
                    "no call is left that could have changed {} from {:?} to {:?}",
                    seen.subject, before.value, seen.value
                ),
            }),
        }
    }
    violations
}
