//! The messages that scripts publish to a client's inbox.

use std::time::Duration;

use super::reply::Words;
use crate::values::{ClaimId, Mode, Token};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Message<'a> {
    /// A release granted the lock to a waiting claim.
    Granted { id: ClaimId, token: Token, stamp: u64, mode: Mode, record: &'a str },
    /// `force_unlock` evicted a claim.
    Revoked { id: ClaimId },
    /// A holder may expire sooner than this waiting claim would look.
    Expires { id: ClaimId, after: Duration },
    /// A waiting claim would be granted if it asked again.
    Again { id: ClaimId },
    /// Something changed on a record that the client watches.
    Wake { record: &'a str },
}

impl<'a> Message<'a> {
    /// Anything else is ignored, so that a later version can add messages.
    pub fn parse(payload: &'a [u8]) -> Option<Self> {
        let mut words = Words::new(str::from_utf8(payload).ok()?);
        match words.word() {
            "granted" => Some(Self::Granted {
                id: ClaimId::parse(words.word())?,
                token: words.parse().ok()?,
                stamp: words.parse().ok()?,
                mode: words.mode().ok()?,
                record: words.rest(),
            }),
            "revoked" => Some(Self::Revoked { id: ClaimId::parse(words.word())? }),
            "expires" => Some(Self::Expires {
                id: ClaimId::parse(words.word())?,
                after: words.millis().ok()?,
            }),
            "again" => Some(Self::Again { id: ClaimId::parse(words.word())? }),
            "wake" => Some(Self::Wake { record: words.rest() }),
            _ => None,
        }
    }
}
