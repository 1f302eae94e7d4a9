//! The arguments of one operation, written into one buffer.

use std::{
    fmt::{Display, Write},
    iter,
};

use smallvec::SmallVec;

/// Room for those of a usual acquire.
const CAPACITY: usize = 160;
/// As many as any script takes.
const MOST: usize = 10;

#[derive(Clone)]
pub(crate) struct Args {
    text: String,
    /// Where each ends in `text`.
    ends: SmallVec<[u32; MOST]>,
}

/// Makes [`Args`] from anything that can be displayed.
macro_rules! args {
    ($($arg:expr),* $(,)?) => { $crate::redis::args::Args::new()$(.and(&$arg))* };
}
pub(super) use args;

impl Args {
    pub fn new() -> Self {
        Self { text: String::with_capacity(CAPACITY), ends: Default::default() }
    }

    pub fn and(mut self, arg: &dyn Display) -> Self {
        let _infallible = write!(self.text, "{arg}");
        self.ends.push(u32::try_from(self.text.len()).unwrap_or(u32::MAX));
        self
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let spans = iter::once(&0).chain(&self.ends).zip(&self.ends);
        spans.filter_map(|(start, end)| self.text.as_bytes().get(*start as usize..*end as usize))
    }
}
