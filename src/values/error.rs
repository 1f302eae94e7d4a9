//! The crate's one error type.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use fieldwork::Fieldwork;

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
#[derive(Clone, Debug, derive_more::Display, Fieldwork)]
#[display("{}", details.message)]
#[fieldwork(opt_in, get(doc_template = "{}"))]
pub struct Error {
    /// The class of this error.
    #[field(get(copy))]
    kind: ErrorKind,
    cause: Cause,
    /// Behind a pointer, which keeps every `Result` small.
    #[field(delegate, skip)]
    details: Box<Details>,
}

#[derive(Clone, Debug, Default, Fieldwork)]
#[fieldwork(opt_in, delegatable, get(doc_template = "{}"), with(vis = "pub(crate)"))]
struct Details {
    message: Arc<str>,
    /// The name of the synchronizer that the call was about. For a multi-lock it is the member that
    /// failed. It is `None` for a call on the client itself, and can be for bad input.
    #[field(get)]
    name: Option<Arc<str>>,
    source: Option<Source>,
    /// Why the hold ended, if that is what failed the call.
    #[field(get(copy), with(option_set_some))]
    loss: Option<Loss>,
    /// For a [`RedLock`](crate::RedLock) without a majority, the nodes that were missing from it.
    #[field(get, with)]
    nodes: Vec<NodeFailure>,
    /// For a [`RateLimiter`](crate::RateLimiter)'s refusal, how long until the permits are due. In a
    /// [pause](Self::pause), how long until it ends. For
    /// [`NoQuorum`](ErrorKind::NoQuorum), how long until enough restarted nodes vote again, if that is all it takes.
    #[field(get(copy), with(option_set_some))]
    retry_after: Option<Duration>,
    /// The pause that kept the lock from being granted. [`retry_after`](Self::retry_after) is its end.
    #[field(get(copy))]
    pause: Option<Pause>,
    extent: Extent,
    /// Whether a further attempt needs a claim with another id.
    #[field(get(vis = "pub(crate)"))]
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
#[derive(Clone, derive_more::Debug)]
#[debug("..")]
struct Source(Arc<AssertUnwindSafe<BoxError>>);

/// A node of a [`Quorum`](crate::Quorum) that did not help to a majority. From [`Error::nodes`].
#[derive(Clone, Debug, Fieldwork)]
#[fieldwork(get(doc_template = "{}"))]
pub struct NodeFailure {
    /// The node's URL, without its password.
    pub(crate) address: String,
    /// What was wrong with it.
    pub(crate) cause: NodeCause,
    /// For a node that has [restarted](NodeCause::Restarted), how long until it is sure to vote
    /// for a new lock, if that is known.
    #[field(copy)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, derive_more::Display)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The timeout ran out while the server was answering: someone else has the lock.
    #[display("the lock is busy")]
    Busy,
    /// The server could not be reached, did not answer in time, is not ready to serve, or is [paused](Error::pause).
    #[display("the server is unavailable")]
    Unavailable,
    /// The hold ended before it was released, so someone else may have had the lock since.
    #[display("the hold was lost")]
    Lost,
    /// Too few of a quorum's nodes could vote. [`Error::nodes`] has the others, and why.
    #[display("too few nodes could vote")]
    NoQuorum,
    /// Too few replicas acknowledged the grant, which was given back.
    #[display("too few replicas acknowledged")]
    NotReplicated,
    /// The owner asked for more than it holds, and would have waited for itself.
    #[display("the owner would wait for itself")]
    WouldDeadlock,
    /// An argument is out of range, or the lock cannot honour an option.
    #[display("invalid input")]
    InvalidInput,
    /// The key holds something else, which was left untouched.
    #[display("the key holds something else")]
    Conflict,
    /// The server refused the credentials, a command or a key.
    #[display("the server denied access")]
    Denied,
    /// The client was closed.
    #[display("the client is closed")]
    Closed,
    /// The server gave some other error, such as being out of memory, or a malformed reply.
    #[display("the server gave an error")]
    Server,
    /// The latch that was waited for was [deleted](crate::CountDownLatch::delete).
    #[display("the latch was deleted")]
    Deleted,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<Arc<str>>) -> Self {
        let is_outage = matches!(kind, ErrorKind::Unavailable | ErrorKind::NoQuorum);
        let cause = if is_outage { Cause::Unreachable } else { Cause::Final };
        Self {
            kind,
            cause,
            details: Box::new(Details { message: message.into(), ..Details::default() }),
        }
    }

    fn with(mut self, set: impl FnOnce(&mut Details)) -> Self {
        set(&mut self.details);
        self
    }

    pub(crate) fn with_source(self, source: BoxError) -> Self {
        self.with(|details| details.source = Some(Source(Arc::new(AssertUnwindSafe(source)))))
    }

    /// Takes the first source among the errors that this one sums up.
    pub(crate) fn with_source_of<'a>(self, errors: impl IntoIterator<Item = &'a Self>) -> Self {
        let source = errors.into_iter().find_map(|error| error.details.source.clone());
        self.with(|details| details.source = source)
    }

    /// Names the synchronizer, unless a step that knew better has.
    pub(crate) fn about(self, name: &str) -> Self {
        self.with(|details| _ = details.name.get_or_insert_with(|| name.into()))
    }

    /// Another kind and message for the same details.
    pub(crate) fn restated(self, kind: ErrorKind, message: impl Into<Arc<str>>) -> Self {
        Self::new(kind, message)
            .with(|new| *new = Details { message: new.message.clone(), ..*self.details })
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

    /// Whether the request that failed may have taken effect, or may yet.
    pub(crate) fn may_have_run(&self) -> bool {
        self.details.extent != Extent::NotRun
    }

    pub(crate) fn invalid(message: impl Into<Arc<str>>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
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
        may_pass && self.details.extent != Extent::WorkBegun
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

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        let Source(source) = self.details.source.as_ref()?;
        Some(&*source.0)
    }
}

impl From<ErrorKind> for Error {
    fn from(kind: ErrorKind) -> Self {
        Self::new(kind, kind.to_string())
    }
}
