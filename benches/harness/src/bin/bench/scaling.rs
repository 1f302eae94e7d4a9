//! Runs the experiments of the `scaling` program, each in a fresh process.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use harness::rust_program;

use crate::targets::{Check, Goal};

/// Experiments that are timed or need a core, and so run one at a time.
pub const ALONE: [&str; 12] = [
    "readers",
    "large-records",
    "available",
    "multi-size",
    "frozen-latency",
    "hand-off-topologies",
    "holds-tenfold",
    "waiters-tenfold",
    "holds",
    "recovery-holds",
    "recovery-clients",
    "churn",
];
/// Experiments that watch memory for a long time, and run together.
pub const TOGETHER: [&str; 2] = ["outage", "frozen-memory"];

pub fn run(name: &str) -> Result<Vec<Check>> {
    let output = rust_program("scaling").arg(name).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "{}", output.status);
    let parse = |line: &str| parse(name, line).with_context(|| format!("bad line: {line}"));
    String::from_utf8(output.stdout)?.lines().map(parse).collect()
}

fn parse(name: &str, line: &str) -> Option<Check> {
    let [what, value, unit, relation, bound] = line.split('\t').collect::<Vec<_>>()[..] else {
        return None;
    };
    let goal = match relation {
        ">=" => Goal::AtLeast(bound.parse().ok()?),
        "<=" => Goal::AtMost(bound.parse().ok()?),
        _ => return None,
    };
    Some(Check::new(name, what, value.parse().ok()?, unit, goal))
}
