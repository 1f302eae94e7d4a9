//! Medians, percentiles, and how figures are written.

use std::collections::BTreeMap;

/// The median and extremes of some measurements.
#[derive(Clone, Copy, Debug)]
pub struct Spread {
    pub min: f64,
    pub median: f64,
    pub max: f64,
}

impl Spread {
    /// Panics if there are no values.
    pub fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        let median = values[last / 2].midpoint(values[last.div_ceil(2)]);
        Self { min: values[0], median, max: values[last] }
    }
}

/// Counts of waits, in 16 buckets for each doubling.
#[derive(Debug, Default)]
pub struct Histogram(BTreeMap<u32, u64>);

impl Histogram {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let entry = |entry: &str| {
            let (bucket, count) = entry.split_once(':')?;
            Some((bucket.parse().ok()?, count.parse().ok()?))
        };
        text.split_terminator(',').map(entry).collect::<Option<_>>().map(Self)
    }

    pub fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|(bucket, count)| *self.0.entry(*bucket).or_default() += count);
    }

    /// The wait in seconds that `fraction` of all waits do not exceed; NaN if there were none.
    pub fn quantile(&self, fraction: f64) -> f64 {
        let rank = (self.0.values().sum::<u64>() as f64 * fraction).ceil() as u64;
        let mut seen = 0;
        let found = self.0.iter().find(|(_, count)| {
            seen += **count;
            seen >= rank
        });
        found.map_or(f64::NAN, |(bucket, _)| ((f64::from(*bucket) + 0.5) / 16.0).exp2() / 1e9)
    }
}

/// A number with three significant digits or no fraction, and commas between thousands.
pub fn count(value: f64) -> String {
    match value {
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        1000.0..f64::INFINITY => {
            let digits = format!("{value:.0}");
            let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
            groups.collect::<Vec<_>>().join(",")
        }
        _ => format!("{value:.0}"),
    }
}

/// A time in the unit that suits it.
pub fn time(seconds: f64) -> String {
    match seconds {
        ..1e-3 => format!("{} µs", count(seconds * 1e6)),
        ..1.0 => format!("{} ms", count(seconds * 1e3)),
        _ => format!("{} s", count(seconds)),
    }
}
