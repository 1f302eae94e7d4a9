//! The synchronizers that a task can use.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
pub enum Kind {
    Mutex,
    /// Also mutexes and fair locks, on the same name
    Reentrant,
    Fair,
    ReadWrite,
    Multi,
    Semaphore,
    Simple,
    Redisson,
    Ticket,
    Condition,
    Latch,
    /// Also readers and writers, on the same name
    Upgradable,
    Election,
    /// Mutexes and fair locks whose holders run commands
    Execute,
    Once,
    Rate,
    Red,
    /// A job whose server's clock is wrong at times.
    #[value(hide = true)]
    Schedule,
    #[value(hide = true)]
    ResetJob,
    #[value(hide = true)]
    ResetLimiter,
    #[value(hide = true)]
    Resize,
    /// A fair lock that is kept until it is lost.
    #[value(hide = true)]
    Leader,
    /// A correct `SET NX` lock that does not use the library: the control for the next two.
    #[value(hide = true)]
    Textbook,
    #[value(hide = true)]
    UncheckedDelete,
    #[value(hide = true)]
    IgnoredExpiry,
}

impl Kind {
    /// All but those of the simulation's seeds about operators, and of the torture suite's demonstrations.
    pub fn library() -> Vec<Self> {
        let shown =
            |kind: &Self| kind.to_possible_value().is_some_and(|value| !value.is_hide_set());
        Self::value_variants().iter().copied().filter(shown).collect()
    }

    pub fn is_homemade(self) -> bool {
        matches!(self, Self::Textbook | Self::UncheckedDelete | Self::IgnoredExpiry)
    }
}
