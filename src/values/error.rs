//! The crate's one error type.

use std::{fmt, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use super::{loss::Loss, pause::Pause};

/// The result of any call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Match on [`kind`](Self::kind): the message is for people, and may change.
///
/// Its [`source`](std::error::Error::source) is the I/O error behind it, or that of your
/// [credentials provider](crate::ClientBuilder::credentials). To test your own handling, make one from a kind:
///
/// ```
/// use redbaton::{Error, ErrorKind};
///
/// assert_eq!(Error::from(ErrorKind::Busy).kind(), ErrorKind::Busy);
/// ```
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: Arc<str>,
    cause: Cause,
    /// Behind a pointer, which keeps every `Result` small.
    details: Option<Arc<Details>>,
}

#[derive(Clone, Debug, Default)]
struct Details {
    name: Option<Arc<str>>,
    source: Option<Source>,
    loss: Option<Loss>,
    nodes: Vec<NodeFailure>,
    retry_after: Option<Duration>,
    pause: Option<Pause>,
    extent: Extent,
    /// Whether a further attempt needs a claim with another id.
    spends_claim: bool,
}

/// How far things had come when a call failed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Extent {
    /// Its request has changed nothing on the server, and never will.
    NotRun,
    #[default]
    Unknown,
    /// Starting over could do something twice.
    WorkBegun,
}

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// It may be from the user's own code. `Debug` leaves out its text, which may hold a secret.
#[derive(Clone)]
struct Source(Arc<AssertUnwindSafe<BoxError>>);

/// A node of a [`Quorum`](crate::Quorum) that did not help to a majority. From [`Error::nodes`].
#[derive(Clone, Debug)]
pub struct NodeFailure {
    pub(crate) address: String,
    pub(crate) cause: NodeCause,
    pub(crate) votes_in: Option<Duration>,
}

/// Why a node did not help to a majority.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum NodeCause {
    /// The request to it failed.
    Failed(Error),
    /// It had not answered when the call ended.
    NoAnswer,
    /// It may have restarted within the `max_lease`, and so may have forgotten a holder.
    Restarted,
    /// Someone else has the lock there.
    Taken,
    /// It no longer has this hold.
    NotHeld,
    /// Its address has come to lead to the same server as another node's.
    Duplicate,
}

impl NodeFailure {
    /// The node's URL, without its password.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// What was wrong with it.
    pub fn cause(&self) -> &NodeCause {
        &self.cause
    }
}

/// Whether the same request is worth sending again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Cause {
    Final,
    Unreachable,
    Refusal,
    StaleConnection,
    UncheckedConnection,
}

/// The classes of [`Error`] that call for different handling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The timeout ran out while the server was answering: someone else has the lock.
    Busy,
    /// The server could not be reached, did not answer in time, is not ready to serve, or is [paused](Error::pause).
    Unavailable,
    /// The hold ended before it was released, so someone else may have had the lock since.
    Lost,
    /// Too few of a quorum's nodes could vote. [`Error::nodes`] has the others, and why.
    NoQuorum,
    /// Too few replicas acknowledged the grant, which was given back.
    NotReplicated,
    /// The owner asked for more than it holds, and would have waited for itself.
    WouldDeadlock,
    /// An argument is out of range, or the lock cannot honour an option.
    InvalidInput,
    /// The key holds something else, which was left untouched.
    Conflict,
    /// The server refused the credentials, a command or a key.
    Denied,
    /// The client was closed.
    Closed,
    /// The server gave some other error, such as being out of memory, or a malformed reply.
    Server,
    /// The latch that was waited for was [deleted](crate::CountDownLatch::delete).
    Deleted,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<Arc<str>>) -> Self {
        let is_outage = matches!(kind, ErrorKind::Unavailable | ErrorKind::NoQuorum);
        let cause = if is_outage { Cause::Unreachable } else { Cause::Final };
        Self { kind, message: message.into(), cause, details: None }
    }

    fn with(mut self, set: impl FnOnce(&mut Details)) -> Self {
        set(Arc::make_mut(self.details.get_or_insert_default()));
        self
    }

    pub(crate) fn with_source(self, source: BoxError) -> Self {
        self.with(|details| details.source = Some(Source(Arc::new(AssertUnwindSafe(source)))))
    }

    /// Takes the first source among the errors that this one sums up.
    pub(crate) fn with_source_of<'a>(self, errors: impl IntoIterator<Item = &'a Self>) -> Self {
        let source = errors.into_iter().find_map(|error| error.details.as_ref()?.source.clone());
        self.with(|details| details.source = source)
    }

    /// Names the synchronizer, unless a step that knew better has.
    pub(crate) fn about(self, name: &Arc<str>) -> Self {
        self.with(|details| _ = details.name.get_or_insert_with(|| name.clone()))
    }

    pub(crate) fn with_loss(self, loss: Loss) -> Self {
        self.with(|details| details.loss = Some(loss))
    }

    pub(crate) fn with_nodes(self, nodes: Vec<NodeFailure>) -> Self {
        self.with(|details| details.nodes = nodes)
    }

    /// Another kind and message for the same details.
    pub(crate) fn restated(self, kind: ErrorKind, message: impl Into<Arc<str>>) -> Self {
        Self { details: self.details, ..Self::new(kind, message) }
    }

    /// Marks a server's answer as one that will pass, whatever its kind.
    pub(crate) fn passing(self) -> Self {
        Self { cause: Cause::Refusal, ..self }
    }

    /// Marks the failure of a connection that may have been dead before the request was made.
    pub(crate) fn on_stale_connection(self) -> Self {
        Self { cause: Cause::StaleConnection, ..self }
    }

    /// Marks the refusal to use a connection that no check of the master covers.
    pub(crate) fn on_unchecked_connection(self) -> Self {
        Self { cause: Cause::UncheckedConnection, ..self }
    }

    pub(crate) fn is_unchecked_connection(&self) -> bool {
        self.cause == Cause::UncheckedConnection
    }

    pub(crate) fn spending_claim(self) -> Self {
        self.with(|details| details.spends_claim = true)
    }

    pub(crate) fn spends_claim(&self) -> bool {
        self.details.as_ref().is_some_and(|details| details.spends_claim)
    }

    pub(crate) fn with_pause(self, pause: Pause) -> Self {
        self.with(|details| details.pause = Some(pause)).with_retry_after(pause.time_left)
    }

    pub(crate) fn not_run(self) -> Self {
        self.with(|details| details.extent = Extent::NotRun)
    }

    /// Marks an error that came after the caller's work began, so that no retry loop repeats that.
    pub(crate) fn after_work(self) -> Self {
        self.with(|details| details.extent = Extent::WorkBegun)
    }

    fn extent(&self) -> Extent {
        self.details.as_ref().map(|details| details.extent).unwrap_or_default()
    }

    /// Whether the request that failed may have taken effect, or may yet.
    pub(crate) fn may_have_run(&self) -> bool {
        self.extent() != Extent::NotRun
    }

    pub(crate) fn invalid(message: impl Into<Arc<str>>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn with_retry_after(self, delay: Duration) -> Self {
        self.with(|details| details.retry_after = Some(delay))
    }

    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The name of the synchronizer that the call was about. For a multi-lock it is the member that
    /// failed. It is `None` for a call on the client itself, and can be for bad input.
    pub fn name(&self) -> Option<&str> {
        self.details.as_ref()?.name.as_deref()
    }

    /// Whether it is safe to start over, and may help: the lock was busy, or the server, its replicas
    /// or a quorum were out of reach or not ready.
    ///
    /// It is never true once work has begun, so a retry loop cannot do that work twice. That covers
    /// every error of a call on a [`Guard`](crate::Guard), such as `unlock`, and a
    /// [`count_down`](crate::CountDownLatch::count_down) that may have counted.
    pub fn is_retryable(&self) -> bool {
        let may_pass =
            self.is_outage() || matches!(self.kind, ErrorKind::Busy | ErrorKind::NotReplicated);
        may_pass && self.extent() != Extent::WorkBegun
    }

    /// For a [`RateLimiter`](crate::RateLimiter)'s refusal, how long until the permits are due. In a
    /// [pause](Self::pause), how long until it ends. For
    /// [`NoQuorum`](ErrorKind::NoQuorum), how long until enough restarted nodes vote again, if that is all it takes.
    pub fn retry_after(&self) -> Option<Duration> {
        self.details.as_ref()?.retry_after
    }

    /// The pause that kept the lock from being granted. [`retry_after`](Self::retry_after) is its end.
    pub fn pause(&self) -> Option<Pause> {
        self.details.as_ref()?.pause
    }

    /// Why the hold ended, if that is what failed the call.
    pub fn loss(&self) -> Option<Loss> {
        self.details.as_ref()?.loss
    }

    /// For a [`RedLock`](crate::RedLock) without a majority, the nodes that were missing from it.
    pub fn nodes(&self) -> &[NodeFailure] {
        self.details.as_ref().map_or(&[], |details| &details.nodes)
    }

    /// Whether the same request may succeed once an outage has passed.
    pub(crate) fn is_outage(&self) -> bool {
        self.cause != Cause::Final
    }

    /// Whether the outage is one in which the server answers, and so may serve other requests.
    pub(crate) fn is_refusal(&self) -> bool {
        self.cause == Cause::Refusal
    }

    /// Whether the outage may be only that of one connection, so that a new one is worth a try.
    pub(crate) fn is_stale_connection(&self) -> bool {
        self.cause == Cause::StaleConnection
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        let Source(source) = self.details.as_ref()?.source.as_ref()?;
        Some(&*source.0)
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl From<ErrorKind> for Error {
    fn from(kind: ErrorKind) -> Self {
        Self::new(kind, kind.to_string())
    }
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Busy => "the lock is busy",
            Self::Unavailable => "the server is unavailable",
            Self::Lost => "the hold was lost",
            Self::NoQuorum => "too few nodes could vote",
            Self::NotReplicated => "too few replicas acknowledged",
            Self::WouldDeadlock => "the owner would wait for itself",
            Self::InvalidInput => "invalid input",
            Self::Conflict => "the key holds something else",
            Self::Denied => "the server denied access",
            Self::Closed => "the client is closed",
            Self::Server => "the server gave an error",
            Self::Deleted => "the latch was deleted",
        })
    }
}
