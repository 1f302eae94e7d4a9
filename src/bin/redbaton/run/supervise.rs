//! Keeping the command within the lock.

use std::{
    io,
    path::Path,
    pin::pin,
    time::{Duration, Instant},
};

use nix::sys::signal::Signal;
use redbaton::Guard;
use tokio::time::{sleep, timeout};

use super::{
    group::{Change, Ending, Group},
    signals::Signals,
    terminal::Terminal,
    watchdog::Watchdog,
    witness::{STOP_SIGNALS, Witness},
};
use crate::{
    clock::uptime,
    failure::{Exit, Failure},
    output::note,
};

const STOP_POLL: Duration = Duration::from_millis(10);

/// Renewal starts with two thirds of the lease left, so it has had a third by the time of `SIGTERM`.
pub struct Timing {
    pub lease: Duration,
    /// How long the command may run.
    max_hold: Option<Duration>,
    /// From `SIGTERM` to `SIGKILL`.
    grace: Duration,
    /// From `SIGKILL` to the end of the lease.
    margin: Duration,
    /// Between looks at the lease.
    tick: Duration,
}

impl Timing {
    pub fn of(lease: Duration, max_hold: Option<Duration>) -> Self {
        let unit = lease.min(Duration::from_secs(50));
        Self { lease, max_hold, grace: unit / 5, margin: unit / 10, tick: unit / 50 }
    }

    /// How long the lock must be able to last: the command's time, and then time to stop it.
    pub fn longest_hold(&self) -> Option<Duration> {
        self.max_hold.map(|span| span.saturating_add(self.grace + self.margin))
    }

    /// How long until the command must be dead, unless the lease is renewed first.
    fn time_left(&self, guard: &Guard) -> Duration {
        guard.valid_until().saturating_duration_since(Instant::now()).saturating_sub(self.margin)
    }
}

/// Runs the command to its end. Unless it finishes by itself, nothing of its group is left.
pub async fn supervise(
    mut group: Group,
    program: &Path,
    guard: &Guard,
    name: &str,
    timing: &Timing,
    signals: &mut Signals,
) -> Result<Ending, Failure> {
    let start = uptime()?;
    let mut watchdog = Watchdog::start(program, group.id, start + timing.time_left(guard))?;
    let witness = Witness::start(program, group.id)?;
    let mut terminal = Terminal::open(group.id);
    let mut lost = pin!(guard.lost());
    if guard.is_held() {
        group.signal(Signal::SIGCONT);
    }

    let outcome = loop {
        let change = tokio::select! {
            change = group.change() => Some(change?),
            signal = signals.next() => {
                group.signal(signal);
                None
            }
            () = &mut lost => None,
            () = sleep(timing.tick) => None,
        };
        // Read in this order. A pause after the clock makes the deadline early rather than late, and
        // a lost hold has no time left.
        let now = uptime()?;
        let time_left = timing.time_left(guard);
        if !guard.is_held() {
            break Err("the lock was lost");
        }
        match change {
            Some(Change::Ended(Ending::Killed(_))) if watchdog.deadline() <= now => {
                break Err("the lock was not renewed in time");
            }
            Some(Change::Ended(ending)) => break Ok(ending),
            _ if time_left <= timing.grace => {
                // The hold began a little before the command did.
                let is_at_limit =
                    timing.max_hold.is_some_and(|span| now - start + timing.margin >= span);
                break Err(if is_at_limit {
                    "it has reached --max-hold"
                } else {
                    "the lock is about to be lost, since renewals fail"
                });
            }
            _ if watchdog.postpone(now + time_left).is_err() => break Err("the watchdog has died"),
            Some(Change::Stopped(signal)) => {
                let resumed =
                    terminal.as_mut().is_some_and(|terminal| terminal.follow_stop(signal));
                if resumed {
                    group.signal(Signal::SIGCONT);
                }
            }
            None => {}
        }
    };

    let stop_signal = witness.dismiss();
    // What a command leaves behind on purpose may stay, but not the rest of a job that was cut short.
    if outcome.as_ref().is_ok_and(|ending| has_finished(ending, stop_signal)) {
        group.let_go();
    } else {
        // Many programs take a second `SIGTERM` as an order to skip their cleanup.
        if outcome.is_err() || stop_signal != Some(Signal::SIGTERM) {
            group.signal(Signal::SIGTERM);
        }
        group.signal(Signal::SIGCONT);
        if let Err(why) = outcome {
            note(format_args!("{name}: {why}: stopping the command"));
        }
        await_end(&group, watchdog.deadline().min(uptime()? + timing.grace), signals).await?;
        if !group.is_empty() {
            group.signal(Signal::SIGKILL);
            await_end(&group, uptime()? + timing.margin, signals).await?;
        }
        drop(group);
    }
    watchdog.dismiss();
    outcome.map_err(|_| Failure::silent(Exit::LOST))
}

/// Whether the command ended by itself, given the signal that its group was sent.
fn has_finished(ending: &Ending, stop_signal: Option<Signal>) -> bool {
    match (ending, stop_signal) {
        // `SIGHUP` also asks for a reload, and `nohup` ignores it.
        (Ending::Exited(Exit::SUCCESS), Some(Signal::SIGHUP)) => true,
        // A shell's way to report a signal, which may have been sent to it alone.
        (Ending::Exited(exit), None) => !STOP_SIGNALS.map(Exit::signalled).contains(exit),
        _ => false,
    }
}

/// Waits until the group is empty or the deadline has come, and still passes signals on.
async fn await_end(group: &Group, deadline: Duration, signals: &mut Signals) -> io::Result<()> {
    while uptime()? < deadline && !group.is_empty() {
        if let Ok(signal) = timeout(STOP_POLL, signals.next()).await {
            group.signal(signal);
        }
    }
    Ok(())
}
