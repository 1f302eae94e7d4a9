//! One round of work.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use tokio::task::JoinSet;

use crate::board::{Board, Slot};
use crate::order::Order;
use crate::{Access, Library, Lock};

const BUCKETS: usize = 640;

pub struct Round<L>(Vec<Task<L>>);

/// Makes the handle for a cycle, by that cycle's number.
type NewLock<L> = Box<dyn Fn(u64) -> Result<L> + Send>;

struct Task<L> {
    lock: Option<L>,
    new_lock: Option<NewLock<L>>,
    slot: &'static Slot,
    read_percent: u8,
    work: Duration,
    pause: Duration,
}

pub struct Tally {
    measured: u64,
    cycles: u64,
    writes: u64,
    overlaps: u64,
    waits: Vec<u32>,
}

impl<L: Lock> Round<L> {
    pub fn prepare(
        library: &Arc<impl Library<Lock = L>>,
        order: &Order,
        board: Board,
    ) -> Result<Self> {
        let locked = order.get::<String>("kind")? != "none";
        let task = |index: usize| {
            let slot = order.get::<usize>("slot")? + index * order.get::<usize>("own")?;
            let name = format!("{}:{slot}", order.get::<String>("name")?);
            let lock = locked.then(|| library.lock(order, name.clone())).transpose()?;
            let library = library.clone();
            let own_order = order.clone();
            let new_lock = move |cycle| library.lock(&own_order, format!("{name}:{cycle}"));
            Ok(Task {
                lock,
                new_lock: (order.get::<u8>("fresh")? == 1).then(|| Box::new(new_lock) as _),
                slot: board.slot(slot),
                read_percent: order.get("reads")?,
                work: Duration::from_micros(order.get("work_us")?),
                pause: Duration::from_micros(order.get("pause_us")?),
            })
        };
        (0..order.get("tasks")?).map(task).collect::<Result<_>>().map(Self)
    }

    pub async fn run(self, order: &Order) -> Result<Tally> {
        let window = instant(order.get("from")?)..instant(order.get("until")?);
        let mut tasks: JoinSet<_> = self.0.into_iter().map(|t| t.run(window.clone())).collect();
        let mut sum = Tally::new();
        while let Some(tally) = tasks.join_next().await {
            sum.add(&tally??);
        }
        Ok(sum)
    }
}

fn instant(unix_micros: u64) -> Instant {
    let time = UNIX_EPOCH + Duration::from_micros(unix_micros);
    Instant::now() + time.duration_since(SystemTime::now()).unwrap_or_default()
}

impl<L: Lock> Task<L> {
    async fn run(mut self, window: Range<Instant>) -> Result<Tally> {
        let mut tally = Tally::new();
        loop {
            let asked = Instant::now();
            if asked >= window.end {
                return Ok(tally);
            }
            if let Some(new_lock) = &self.new_lock {
                self.lock = Some(new_lock(tally.cycles)?);
            }
            let reads = fastrand::u8(..100) < self.read_percent;
            let access = if reads { Access::Read } else { Access::Write };
            let held = match &mut self.lock {
                Some(lock) => Some(lock.acquire(access).await?),
                None => None,
            };
            let granted = Instant::now();
            tally.overlaps += u64::from(self.slot.visit(access, self.work).await?);
            if let (Some(lock), Some(held)) = (&mut self.lock, held) {
                lock.release(held).await?;
            }
            tally.cycles += 1;
            tally.writes += u64::from(!reads);
            tally.measured += u64::from(window.contains(&Instant::now()));
            if granted >= window.start {
                let nanos = (granted - asked).as_nanos() as f64;
                tally.waits[(16.0 * nanos.log2()) as usize] += 1;
            }
            if !self.pause.is_zero() {
                tokio::time::sleep(self.pause).await;
            }
        }
    }
}

impl Tally {
    fn new() -> Self {
        Self { measured: 0, cycles: 0, writes: 0, overlaps: 0, waits: vec![0; BUCKETS] }
    }

    fn add(&mut self, other: &Self) {
        self.measured += other.measured;
        self.cycles += other.cycles;
        self.writes += other.writes;
        self.overlaps += other.overlaps;
        self.waits.iter_mut().zip(&other.waits).for_each(|(sum, count)| *sum += count);
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { measured, cycles, writes, overlaps, waits } = self;
        let used = waits.iter().enumerate().filter(|(_, count)| **count > 0);
        let waits: Vec<_> = used.map(|(bucket, count)| format!("{bucket}:{count}")).collect();
        write!(f, "done measured={measured} cycles={cycles} writes={writes} overlaps={overlaps}")?;
        write!(f, " jit_ms=0 waits={}", waits.join(","))
    }
}
