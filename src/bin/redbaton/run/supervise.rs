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
const LONGEST_UNIT: Duration = Duration::from_secs(50);
/// How far ahead a hold is valid while the replicas lack it.
const UNREPLICATED: Duration = Duration::from_secs(3);

/// Renewal starts with two thirds of the lease left, so it has had a third by the time of `SIGTERM`.
pub struct Timing {
    pub lease: Duration,
    /// How long the command may run.
    max_hold: Option<Duration>,
    /// Before the end of the lease.
    usual: Notice,
    /// Before the end of a hold that a failover could lose.
    short: Notice,
}

/// How a command is stopped ahead of some end.
#[derive(Clone, Copy)]
struct Notice {
    /// From `SIGTERM` to `SIGKILL`.
    grace: Duration,
    /// From `SIGKILL` to the end.
    margin: Duration,
}

/// How long the command has, unless the hold is renewed first.
struct TimeLeft {
    to_term: Duration,
    to_kill: Duration,
}

impl Notice {
    fn within(span: Duration) -> Self {
        Self { grace: span / 5, margin: span / 10 }
    }

    fn ahead_of(self, end: Instant) -> TimeLeft {
        let to_kill = end.saturating_duration_since(Instant::now()).saturating_sub(self.margin);
        TimeLeft { to_term: to_kill.saturating_sub(self.grace), to_kill }
    }
}

impl Timing {
    pub fn of(lease: Duration, max_hold: Option<Duration>) -> Self {
        let [usual, short] = [LONGEST_UNIT, UNREPLICATED].map(|it| Notice::within(lease.min(it)));
        Self { lease, max_hold, usual, short }
    }

    /// How long the lock must be able to last: the command's time, and then time to stop it.
    pub fn longest_hold(&self) -> Option<Duration> {
        self.max_hold.map(|span| span.saturating_add(self.usual.grace + self.usual.margin))
    }

    /// Between looks at the hold.
    fn tick(&self) -> Duration {
        self.short.margin / 5
    }

    fn time_left(&self, guard: &Guard) -> TimeLeft {
        let usual = self.usual.ahead_of(guard.lease_end());
        let short = self.short.ahead_of(guard.valid_until());
        TimeLeft {
            to_term: usual.to_term.min(short.to_term),
            to_kill: usual.to_kill.min(short.to_kill),
        }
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
    let mut watchdog = Watchdog::start(program, group.id, start + timing.time_left(guard).to_kill)?;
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
            () = sleep(timing.tick()) => None,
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
            _ if time_left.to_term.is_zero() => {
                // The hold began a little before the command did.
                let is_at_limit =
                    timing.max_hold.is_some_and(|span| now - start + timing.usual.margin >= span);
                break Err(if is_at_limit {
                    "it has reached --max-hold"
                } else {
                    "the lock is about to be lost, since renewals fail"
                });
            }
            _ if watchdog.postpone(now + time_left.to_kill).is_err() => {
                break Err("the watchdog has died");
            }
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
        await_end(&group, watchdog.deadline().min(uptime()? + timing.usual.grace), signals).await?;
        if !group.is_empty() {
            group.signal(Signal::SIGKILL);
            await_end(&group, uptime()? + timing.usual.margin, signals).await?;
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
