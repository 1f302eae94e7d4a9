//! This process's resident memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use harness::count;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::figure::Figure;

/// Longer than the retention, so that what a client keeps for that time has reached its full size.
const SETTLE: Duration = Duration::from_secs(12);
const WATCH: Duration = Duration::from_secs(24);

pub fn resident() -> f64 {
    memory_stats::memory_stats().expect("cannot read this process's memory").physical_mem as f64
}

pub fn mib(bytes: f64) -> String {
    format!("{} MiB", count(bytes / f64::from(1 << 20)))
}

/// Has `tasks` tasks repeat `call`, each time with a new number, and reports the memory's growth
/// over `least_calls` or more.
pub async fn stays_flat<F>(
    what: &str,
    tasks: usize,
    least_calls: u64,
    call: impl Fn(u64) -> F + Clone + Send + 'static,
) -> Result<()>
where
    F: Future<Output = Result<()>> + Send,
{
    let calls = Arc::new(AtomicU64::new(0));
    let mut callers = JoinSet::<Result<()>>::new();
    for _ in 0..tasks {
        let (calls, call) = (calls.clone(), call.clone());
        callers.spawn(async move {
            loop {
                call(calls.fetch_add(1, Ordering::Relaxed)).await?;
            }
        });
    }
    sleep(SETTLE).await;
    let (before, earlier_calls) = (resident(), calls.load(Ordering::Relaxed));
    let more_calls = || calls.load(Ordering::Relaxed) - earlier_calls;
    sleep(WATCH).await;
    let mut seen = 0;
    while (seen + 1..least_calls).contains(&more_calls()) {
        seen = more_calls();
        sleep(Duration::from_secs(1)).await;
    }
    let (after, calls) = (resident(), more_calls());
    if let Some(ended) = callers.try_join_next() {
        ended?.context("a caller failed")?;
    }
    ensure!(calls >= least_calls, "the callers were stuck");
    let what = format!("Memory after {} more {what}", count(calls as f64));
    Figure::ratio(&what, after, before, mib).at_most(1.1);
    Ok(())
}
