//! Signals sent to this process.
//!
//! They are blocked and read, rather than handled: a handler would undo what `nohup` ignores, for
//! the command too.

use std::thread;

use nix::sys::signal::{SigSet, Signal, Signal::*, raise};
use tokio::sync::mpsc;

use crate::failure::Failure;

const FORWARDED: [Signal; 10] =
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGTSTP, SIGCONT];

pub struct Signals(mpsc::UnboundedReceiver<Signal>);

impl Signals {
    pub fn intercept() -> Result<Self, Failure> {
        let forwarded = SigSet::from_iter(FORWARDED);
        // With SIGTTOU blocked, a background process may write to the terminal and take it back.
        (forwarded | SIGTTOU).thread_block()?;
        let (sender, receiver) = mpsc::unbounded_channel();
        thread::Builder::new().spawn(move || {
            while forwarded.wait().is_ok_and(|signal| sender.send(signal).is_ok()) {}
        })?;
        Ok(Self(receiver))
    }

    pub async fn next(&mut self) -> Signal {
        match self.0.recv().await {
            Some(signal) => signal,
            None => std::future::pending().await,
        }
    }

    /// Waits for a request to give up. Other signals have their usual effect.
    pub async fn interruption(&mut self) -> Signal {
        loop {
            match self.next().await {
                signal @ (SIGINT | SIGTERM) => return signal,
                signal => undergo(signal),
            }
        }
    }
}

/// Lets a signal do to this process what it would have done: end it, stop it, or nothing.
pub fn undergo(signal: Signal) {
    let only = SigSet::from(signal);
    let _ = raise(signal).and_then(|()| only.thread_unblock()).and_then(|()| only.thread_block());
}
