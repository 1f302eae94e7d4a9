//! What a run prints.

use std::collections::BTreeMap;

use crate::{checker::Verdict, plan::Plan, round::Outcome};

const VIOLATIONS_SHOWN: usize = 10;

#[derive(Default)]
pub struct Totals {
    verdict: Verdict,
    faults: BTreeMap<String, u64>,
}

impl Totals {
    pub fn add(&mut self, outcome: Outcome) {
        let (grants, faults) = (outcome.verdict.total_grants(), outcome.faults.len());
        println!(
            " {grants} grants, {faults} faults, {} overlaps excused",
            outcome.verdict.excused_overlaps
        );
        self.verdict.absorb(outcome.verdict);
        for fault in outcome.faults {
            *self.faults.entry(fault.what).or_default() += 1;
        }
    }

    pub fn grants(&self) -> u64 {
        self.verdict.total_grants()
    }

    pub fn faults(&self) -> u64 {
        self.faults.values().sum()
    }

    pub fn print(&self) {
        let Verdict {
            local,
            unprotected,
            excused_overlaps,
            tokens,
            turns,
            counts,
            writes,
            refusals,
            ..
        } = self.verdict;
        println!("\nNo violation in {} grants under {} faults.", self.grants(), self.faults());
        println!("Grants:  {}", list(&self.verdict.grants));
        println!("Local:   {local} of the grants were hand-offs within a client");
        println!("Faults:  {}", list(&self.faults));
        println!("Checked: {tokens} tokens, {turns} pairs of waiters, {counts} latch counts");
        println!("Store:   {writes} writes taken, {refusals} stale holders refused");
        println!(
            "Excused: {excused_overlaps} overlaps, among {unprotected} grants made while an assumption was broken"
        );
    }
}

pub fn failure(plan: &Plan, outcome: Outcome) {
    let violations = &outcome.verdict.violations;
    println!(" {} VIOLATIONS", violations.len());
    for violation in violations.iter().take(VIOLATIONS_SHOWN) {
        println!("\n{:?}: {}", violation.rule, violation.detail);
    }
    println!(
        "\nThe histories, faults and server logs are in {}",
        outcome.keep_evidence().display()
    );
    repeat(plan);
}

pub fn repeat(plan: &Plan) {
    println!("The same choices, with other timing, come from:\n  {}", plan.command());
}

fn list(counts: &BTreeMap<String, u64>) -> String {
    counts.iter().map(|(name, count)| format!("{name} {count}")).collect::<Vec<_>>().join(", ")
}
