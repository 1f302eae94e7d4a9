//! Why a hold ended early.

/// Why a hold ended before it was released. From [`Guard::loss`](crate::Guard::loss) and
/// [`Error::loss`](crate::Error::loss).
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> redbaton::Result<()> {
/// # let server = redbaton_testkit::Server::start();
/// # let client = redbaton::Client::connect(server.url()).await?;
/// let guard = client.mutex("job").lock().max_hold(std::time::Duration::from_secs(1)).await?;
/// guard.lost().await;
/// assert_eq!(guard.loss(), Some(redbaton::Loss::MaxHold));
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, derive_more::Display)]
#[non_exhaustive]
pub enum Loss {
    /// Its lease ran out: the holder was cut off or paused, or the lease was a fixed one.
    #[display("its lease ran out")]
    Expired,
    /// The server no longer has it: it was evicted, or the server lost its data.
    #[display("the server no longer has it")]
    Revoked,
    /// It reached its [`max_hold`](crate::Request::max_hold).
    #[display("it reached its max_hold")]
    MaxHold,
    /// The client was closed, or this process is a fork of the client's.
    #[display("the client was closed")]
    Closed,
    /// It was [detached](crate::Guard::detach).
    #[display("it was detached")]
    Detached,
}

impl Loss {
    /// As metrics spell it.
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Expired => "expired",
            Self::Revoked => "revoked",
            Self::MaxHold => "max_hold",
            Self::Closed => "closed",
            Self::Detached => "detached",
        }
    }
}
