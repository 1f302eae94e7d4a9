//! A hold on its way to another process, as text.

use std::{fmt, str::FromStr};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::{
    error::{Error, Result},
    id::{ClaimId, GrantId},
    options::{check_name, check_permits},
    status::Mode,
};

const VERSION: &str = "rb1";
/// Keeps a ticket safe in a URL, a header, JSON and a shell.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// A detached hold: [`Guard::detach`](crate::Guard::detach) makes one, and
/// [`Client::resume`](crate::Client::resume) turns it back into a guard, once.
///
/// It prints as one word of ASCII and parses back, so it fits in a job's payload. Whoever has it
/// and can reach the server can take the lock.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> redbaton::Result<()> {
/// # let server = redbaton_testkit::Server::start();
/// # let client = redbaton::Client::connect(server.url()).await?;
/// let guard = client.mutex("video:9").lock().await?;
/// let ticket = guard.detach(std::time::Duration::from_secs(60)).await?;
/// assert_eq!(ticket.to_string().parse::<redbaton::Ticket>()?, ticket);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Ticket {
    pub(crate) name: String,
    pub(crate) mode: Mode,
    pub(crate) grant_id: GrantId,
}

impl Ticket {
    /// The name of the lock.
    pub fn name(&self) -> &str {
        &self.name
    }

    fn read(text: &str) -> Option<Self> {
        let fields: Vec<_> = text.split('.').collect();
        let [VERSION, id, token, mode, name, "end"] = fields[..] else { return None };
        let name = percent_decode_str(name).decode_utf8().ok()?.into_owned();
        check_name(&name).ok()?;
        let mode = Mode::from_word(mode)?;
        if let Mode::Permits(permits) = mode {
            check_permits(permits).ok()?;
        }
        Some(Self {
            name,
            mode,
            grant_id: GrantId { id: ClaimId::parse(id)?, token: token.parse().ok()? },
        })
    }
}

impl fmt::Display for Ticket {
    /// The last field shows when a ticket was cut short.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let GrantId { id, token } = self.grant_id;
        let name = utf8_percent_encode(&self.name, ESCAPED);
        write!(f, "{VERSION}.{id}.{token}.{}.{name}.end", self.mode.word())
    }
}

impl FromStr for Ticket {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::read(text.trim()).ok_or_else(|| {
            let start: String = text.chars().take(24).collect();
            Error::invalid(format!(
                "the text that starts {start:?} is not a whole ticket, which runs from \"{VERSION}.\" to \".end\""
            ))
        })
    }
}
