//! Spans, and behind the `metrics` feature counters and histograms. A label never carries a name, as
//! those are unbounded.

#[cfg(not(feature = "metrics"))]
mod off;
#[cfg(feature = "metrics")]
mod on;
mod spans;

#[cfg(not(feature = "metrics"))]
pub(crate) use self::off::*;
#[cfg(feature = "metrics")]
pub(crate) use self::on::*;
pub(crate) use self::spans::Traced;
