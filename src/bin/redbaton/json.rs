//! The output of `--json`. Its shape is documented in docs/operations.md, so fields may only be added.

use std::{fmt::Write, time::Duration};

use redbaton::{Finding, Holder, Mode, Pause, Waiter};
use serde_json::{Value, json};

use crate::{
    output::is_unprintable,
    report::{Report, mode_name},
};

/// One line. JSON allows raw C1 controls in strings, but terminals act on them.
pub fn render(value: &Value) -> String {
    let mut line = String::new();
    for character in value.to_string().chars() {
        if is_unprintable(character) {
            let _ = write!(line, "\\u{:04x}", u32::from(character));
        } else {
            line.push(character);
        }
    }
    line
}

pub fn report(report: &Report) -> Value {
    json!({
        "name": report.name,
        "kind": report.kind.name(),
        "permits": report.status.permits(),
        "count": report.count,
        "done_for_ms": report.done_for.map(millis),
        "local_waiters": report.status.local_waiters(),
        "local_queues": report.status.local_queues().iter().map(local_queue).collect::<Value>(),
        "holders": report.status.holders().iter().map(holder).collect::<Value>(),
        "waiters": report.status.waiters().iter().map(waiter).collect::<Value>(),
    })
}

/// As `report`, with the pause, which a listing does not read.
pub fn status(of: &Report) -> Value {
    let pause = |pause: Pause| json!({ "cause": pause.cause().to_string(), "time_left_ms": millis(pause.time_left()) });
    let mut status = report(of);
    status["pause"] = of.status.pause().map(pause).into();
    status
}

pub fn holder(holder: &Holder) -> Value {
    json!({
        "host": holder.host(),
        "pid": holder.pid(),
        "label": holder.label(),
        "mode": mode_name(holder.mode()),
        "permits": permits(holder.mode()),
        "hold_count": holder.hold_count(),
        "token": holder.token().map(u64::from),
        "held_for_ms": holder.held_for().map(millis),
        "time_left_ms": holder.time_left().map(millis),
    })
}

fn waiter(waiter: &Waiter) -> Value {
    json!({
        "host": waiter.host(),
        "pid": waiter.pid(),
        "label": waiter.label(),
        "mode": mode_name(waiter.mode()),
        "permits": permits(waiter.mode()),
        "waited_ms": millis(waiter.waited()),
    })
}

fn local_queue(queue: &Waiter) -> Value {
    json!({
        "host": queue.host(),
        "pid": queue.pid(),
        "tasks": queue.tasks(),
        "waited_ms": queue.pid().map(|_| millis(queue.waited())),
    })
}

pub fn finding(finding: &Finding) -> Value {
    json!({
        "server": finding.server(),
        "check": finding.check(),
        "severity": finding.severity().to_string(),
        "found": finding.found(),
        "advice": finding.advice(),
    })
}

fn permits(mode: Mode) -> Option<u32> {
    if let Mode::Permits(permits) = mode { Some(permits) } else { None }
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
