//! Time and memory at one size and at ten times that.

use std::env;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use harness::{Spread, count, time};

use crate::figure::Figure;
use crate::memory::mib;

/// Tenfold, and a fifth more for noise.
pub const ABOUT_TENFOLD: f64 = 12.0;
const ROUNDS: usize = 3;

pub struct Cost {
    pub seconds: f64,
    pub bytes: f64,
}

impl Cost {
    pub fn print(self) {
        println!("{} {}", self.seconds, self.bytes);
    }

    /// A fresh process has no freed memory to reuse.
    fn in_fresh_process(what: &str, size: usize) -> Result<Self> {
        let mut command = Command::new(env::current_exe()?);
        command.args(["cost", what, &size.to_string()]).stderr(Stdio::inherit());
        let output = command.output()?;
        ensure!(output.status.success(), "{size} {what} failed");
        let text = String::from_utf8(output.stdout)?;
        let (seconds, bytes) = text.trim().split_once(' ').context("no cost was printed")?;
        Ok(Self { seconds: seconds.parse()?, bytes: bytes.parse()? })
    }
}

pub fn compare(what: &str, size: usize) -> Result<()> {
    let (mut small, mut large) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        small.push(Cost::in_fresh_process(what, size)?);
        large.push(Cost::in_fresh_process(what, 10 * size)?);
    }
    let sizes = format!("{} and {} {what}", count(10.0 * size as f64), count(size as f64));
    let report = |name: &str, figure: fn(&Cost) -> f64, show| {
        let [a, b] = [&large, &small].map(|costs| Spread::of(costs.iter().map(figure)).median);
        Figure::ratio(&format!("{name} for {sizes}"), a, b, show).at_most(ABOUT_TENFOLD);
    };
    report("Time", |cost| cost.seconds, time);
    report("Memory", |cost| cost.bytes, mib);
    Ok(())
}
