//! Explores every order of requests, repeats, losses and expiries in small cases, with the real
//! scripts as the transitions. Each case also has planted bugs that the search must find.
//!
//! The clock stands still between ticks. A request either runs and is answered in one step, or is
//! *lost*: its client gets no answer, and it may then run at any later step, any number of times.
//!
//! These are the default bounds, in ticks and lost requests (faults). Where a row has several, each is a search of
//! its own. `REDBATON_EXHAUSTIVE=large` widens them, and `--nocapture` shows the number of states.
//!
//! | Case | Clients | Bounds | States |
//! |---|--:|---|--:|
//! | Exclusive holds | 3, or 2 that renew | One fault; two ticks; three ticks with renewals | 3,782 |
//! | Readers and a writer | 3 | One fault; two ticks | 5,221 |
//! | A downgrade, a reader and a writer | 3 | One fault; two ticks | 20,185 |
//! | Upgradable reads and upgrades | 3 | One fault; two ticks | 7,251 |
//! | Permits | 3 | One fault; two ticks | 3,520 |
//! | Tickets | 3 | One fault; two ticks | 1,079 |
//! | RedLock on three nodes | 2 | One fault; two ticks; one restart, among old nodes or young | 59,700 |
//! | Latch | 2 | One fault and three ticks | 61,828 |
//! | Condition | 3 | One fault and two ticks | 58,349 |

mod condition;
mod latch;
mod locks;
mod red_lock;
mod search;
mod server;
