//! Plain values that every layer uses. They do no I/O.

pub mod credentials;
pub mod entry;
pub mod error;
pub mod finding;
pub mod glob;
pub mod id;
pub mod input;
pub mod leader;
pub mod loss;
pub mod options;
pub mod password_file;
pub mod pause;
pub mod pipeline;
pub mod quorum_health;
pub mod status;
pub mod ticket;
pub mod token;

pub(crate) use self::{
    credentials::*, entry::*, error::*, finding::*, glob::*, id::*, leader::*, loss::*, options::*,
    password_file::*, pause::*, pipeline::*, quorum_health::*, status::*, ticket::*, token::*,
};
