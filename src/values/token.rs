//! Fencing tokens.

use std::{str::FromStr, time::Duration};

use derive_more::{Display, Into};

use super::error::{Error, Result};

/// A fencing token: each exclusive grant of a name has a greater one than all before it.
///
/// A store that checks tokens stops a holder which was paused past its lease, as no lock can by
/// itself. Keep a *fence* beside the data, raise it to the token **when the holder first reads**,
/// and write only while the fence is still that token:
///
/// ```sql
/// -- The column is: fence BIGINT NOT NULL DEFAULT 0
/// UPDATE accounts SET fence = :token WHERE id = :id AND fence <= :token RETURNING balance;
/// UPDATE accounts SET balance = :balance WHERE id = :id AND fence = :token;
/// ```
///
/// If the row exists and either misses it, a later holder has been there: lock again, and start from
/// the read. [`Guard::require_token`](crate::Guard::require_token) gives a token that cannot be `NULL`.
/// Checking writes alone is not enough. The paused holder could then write after the next one has
/// read, and the next one would write over that update.
///
/// Tokens are below 2^53, so Lua, JavaScript and JSON compare them exactly. They are not
/// consecutive.
///
/// ```
/// use redbaton::Token;
///
/// let token: Token = "1798229000000000".parse()?;
/// assert_eq!(i64::from(token), 1_798_229_000_000_000);
/// # Ok::<(), redbaton::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, Into)]
pub struct Token(u64);

impl Token {
    const LIMIT: u64 = 1 << 53;

    pub(crate) fn new(number: u64) -> Self {
        Self(number)
    }

    pub(crate) fn checked(number: u64) -> Option<Self> {
        (number < Self::LIMIT).then_some(Self(number))
    }

    /// The server's time at its grant, or later.
    pub(crate) fn time(self) -> Duration {
        Duration::from_micros(self.0)
    }

    /// The token of the `turn`-th local hand-off of this grant.
    pub(crate) fn plus(self, turn: u32) -> Self {
        Self(self.0 + u64::from(turn))
    }
}

impl FromStr for Token {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.trim().parse().ok().and_then(Self::checked).ok_or_else(|| {
            Error::invalid(format!("{text:?} is not a token: expected a whole number below 2^53"))
        })
    }
}

impl From<Token> for i64 {
    fn from(token: Token) -> Self {
        token.0.cast_signed()
    }
}
