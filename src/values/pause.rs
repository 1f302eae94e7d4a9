//! The time for which a master grants no lock, because it may have forgotten some.

use std::time::Duration;

use fieldwork::Fieldwork;

/// A master that grants no lock for now, so that holders can put theirs back first. From
/// [`Status::pause`](crate::Status::pause) and [`Error::pause`](crate::Error::pause).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Fieldwork, derive_more::Display)]
#[fieldwork(get(doc_template = "{}"))]
#[display(
    "locking is paused for {time_left:.1?} more ({cause}), while holders put their locks back"
)]
pub struct Pause {
    /// What began it.
    #[field(copy)]
    pub(crate) cause: PauseCause,
    /// How long it was to go on, when it was read.
    #[field(copy)]
    pub(crate) time_left: Duration,
}

/// Why a master may have forgotten holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, derive_more::Display)]
#[non_exhaustive]
// The marker, logs and metrics spell it so.
#[display(rename_all = "kebab-case")]
pub enum PauseCause {
    /// It has taken over from another master.
    Failover,
    /// It has restarted.
    Restart,
    /// Its data has gone, as by `FLUSHALL`.
    DataLoss,
    /// Its clock has stepped forward, which ends leases early.
    ClockStep,
}

impl PauseCause {
    /// A cause that a later release has added counts as lost data.
    pub(crate) fn from_label(label: &str) -> Self {
        let known = [Self::Failover, Self::Restart, Self::ClockStep];
        known.into_iter().find(|cause| cause.to_string() == label).unwrap_or(Self::DataLoss)
    }
}
