//! Distributed synchronizers on Redis and Valkey.

#![warn(missing_docs, missing_debug_implementations)]

mod backend;
mod builder;
mod client;
mod engine;
mod error;
mod guard;
mod options;
mod owner;
mod request;
mod status;
mod sync;
mod ticket;
mod token;
#[allow(dead_code, unused_imports)]
mod transport;

pub use self::{
    builder::ClientBuilder,
    client::Client,
    error::{Error, ErrorKind, Result},
    guard::Guard,
    owner::Owner,
    request::Request,
    status::{Holder, Mode, Status, Waiter},
    sync::*,
    ticket::Ticket,
    token::Token,
};
