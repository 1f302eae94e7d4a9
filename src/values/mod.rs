//! Plain values that every layer uses. They do no I/O.

mod credentials;
mod entry;
mod error;
mod finding;
mod glob;
mod id;
pub mod input;
mod leader;
mod loss;
mod options;
mod password_file;
mod pause;
mod pipeline;
mod quorum_health;
mod serial_map;
mod status;
mod ticket;
mod token;

pub use self::{
    credentials::*, entry::*, error::*, finding::*, leader::*, loss::*, pause::*, pipeline::*,
    quorum_health::*, status::*, ticket::*, token::*,
};
pub(crate) use self::{glob::*, id::*, options::*, password_file::*, serial_map::SerialMap};
