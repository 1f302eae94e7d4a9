//! What operators ask of a server as a whole.

mod diagnosis;
mod scan;

pub(crate) use self::{diagnosis::diagnose, scan::ScanCursor};
