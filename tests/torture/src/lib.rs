//! What the simulation shares with the torture suite: the workload, the history that it records, and the checker.

pub mod checker;
pub mod clock;
pub mod history;
pub mod workload;
