//! The seam: what the lock engine needs of a store of locks.
//!
//! Every method is one attempt and is safe to repeat, since the engine does the retrying. A request may
//! arrive twice, late or never, so each names the claim that it is about, and no id is used again.

mod doubt;
mod execute;
mod identity;
mod lock;
mod trust;

pub(crate) use self::{doubt::*, execute::*, identity::*, lock::*, trust::*};
