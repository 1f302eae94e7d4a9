//! The ids that the server knows requests and holds by.

use uuid::Uuid;

use super::token::Token;

/// Unique across all clients. The scripts read the client from it, to find its inbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, derive_more::Display)]
#[display("{}-{serial}", client.simple())]
pub(crate) struct ClaimId {
    pub client: Uuid,
    pub serial: u64,
}

/// A hold as the server knows it, which is all that is needed to take it over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct GrantId {
    pub id: ClaimId,
    pub token: Token,
}

impl ClaimId {
    pub fn parse(text: &str) -> Option<Self> {
        let (client, serial) = text.split_once('-')?;
        Some(Self { client: Uuid::try_parse(client).ok()?, serial: serial.parse().ok()? })
    }
}
