//! The kinds of lock.

/// The public type that a request came through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Mutex,
    Reentrant,
    Fair,
    Read,
    Upgradable,
    /// The write beside an upgradable read.
    Upgrade,
    Write,
    Red,
    Simple,
    #[cfg(feature = "redisson")]
    Redisson,
    Semaphore,
    Ticket,
    Election,
    Once,
}

impl Kind {
    /// The name in logs and metrics.
    pub fn label(self) -> &'static str {
        match self {
            Self::Mutex => "mutex",
            Self::Reentrant => "reentrant",
            Self::Fair => "fair",
            Self::Read => "read",
            Self::Upgradable | Self::Upgrade => "upgradable",
            Self::Write => "write",
            Self::Red => "red",
            Self::Simple => "simple",
            #[cfg(feature = "redisson")]
            Self::Redisson => "redisson",
            Self::Semaphore => "semaphore",
            Self::Ticket => "ticket",
            Self::Election => "election",
            Self::Once => "once",
        }
    }

    pub(super) fn hands_off_locally(self) -> bool {
        matches!(self, Self::Mutex | Self::Reentrant | Self::Once)
    }
}
