//! What operators see of a synchronizer: its holders and its waiters.

use std::time::Duration;

use arcstr::{ArcStr, literal};
use fieldwork::Fieldwork;

use super::{pause::Pause, token::Token};

/// How a lock is held or asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// Alone: a mutex, or the write side of a read-write lock.
    Exclusive,
    /// Together with other readers.
    Shared,
    /// This many of a semaphore's permits.
    Permits(u32),
    /// Together with plain readers, and with the right to become the writer.
    Upgradable,
}

impl Mode {
    /// The mode as the scripts and tickets spell it.
    pub(crate) fn word(self) -> ArcStr {
        match self {
            Self::Exclusive => literal!("exclusive"),
            Self::Shared => literal!("shared"),
            Self::Permits(permits) => permits.to_string().into(),
            Self::Upgradable => literal!("upgradable"),
        }
    }

    pub(crate) fn from_word(word: &str) -> Option<Self> {
        match word {
            "exclusive" => Some(Self::Exclusive),
            "shared" => Some(Self::Shared),
            "upgradable" => Some(Self::Upgradable),
            permits => permits.parse().ok().map(Self::Permits),
        }
    }

    /// Whether a holder in this mode has all that `other` asks for.
    pub(crate) fn covers(self, other: Self) -> bool {
        match (self, other) {
            (Self::Exclusive | Self::Upgradable, Self::Shared) => true,
            (Self::Permits(held), Self::Permits(asked)) => asked <= held,
            _ => self == other,
        }
    }
}

/// A snapshot of who holds a lock and who waits for it. It may be out of date as soon as it is
/// read, so it is for people and dashboards, not for deciding whether to enter.
///
/// Several hundred holders or waiters are read in pages. One that comes or goes meanwhile may be
/// missed, or shown beside the one that took its place.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> redbaton::Result<()> {
/// # let server = redbaton_testkit::Server::start();
/// # let client = redbaton::Client::connect(server.url()).await?;
/// let lock = client.mutex("report");
/// let guard = lock.lock().label("nightly").await?;
/// assert_eq!(lock.status().await?.holders()[0].label(), Some("nightly"));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default, Fieldwork)]
#[fieldwork(get(doc_template = "{}"))]
pub struct Status {
    /// The holders, oldest first.
    pub(crate) holders: Vec<Holder>,
    /// The waiters in the server's queue, next in line first.
    ///
    /// The tasks of one client that wait for a [`Mutex`](crate::Mutex) queue inside that client,
    /// and show here as one waiter at most. Locks that have no queue show none.
    pub(crate) waiters: Vec<Waiter>,
    /// Where the [`local_waiters`](Self::local_waiters) are: for each client, the one that has waited longest.
    pub(crate) local_queues: Vec<Waiter>,
    /// The size that the server holds for a semaphore that is in use, or whose size was set.
    pub(crate) permits: Option<u32>,
    /// The pause of the lock's master, if it is in one. Holders may be missing from the failover or
    /// restart until its end, and it begins only once some client has noticed that.
    /// A [`Listing`](crate::Listing) does not read it.
    #[field(copy)]
    pub(crate) pause: Option<Pause>,
}

impl Status {
    /// How many more tasks wait inside their clients, for a mutex or a reentrant lock. Each client
    /// reports its number once a heartbeat, so this is about a second old.
    pub fn local_waiters(&self) -> usize {
        self.local_queues.iter().map(Waiter::tasks).fold(0, usize::saturating_add)
    }
}

/// The process behind a holder or a waiter.
#[derive(Clone, Debug, Default, PartialEq, Eq, Fieldwork)]
#[fieldwork(get(doc_template = "{}"), delegatable)]
pub(crate) struct Origin {
    /// The name of its machine.
    pub host: Option<String>,
    /// Its process id on that machine.
    pub pid: Option<u32>,
    /// The text given to [`Request::label`](crate::Request::label).
    pub label: Option<String>,
}

/// One holder in a [`Status`]. What a lock's format does not store is `None`.
#[derive(Clone, Debug, Fieldwork)]
#[fieldwork(get(doc_template = "{}"))]
pub struct Holder {
    /// What the server knows this holder by, for evicting it and no other.
    #[field(skip)]
    pub(crate) id: String,
    #[field(delegate, skip)]
    pub(crate) origin: Origin,
    /// How it holds the lock.
    #[field(copy)]
    pub(crate) mode: Mode,
    /// How many times its owner has entered. It is 0 for a lock that was released and stays taken
    /// for its [`min_hold`](crate::Request::min_hold).
    pub(crate) hold_count: u32,
    /// The holder's token. After a local hand-off it is the previous holder's for about 10 ms.
    #[field(copy)]
    pub(crate) token: Option<Token>,
    /// The time since the grant.
    #[field(copy)]
    pub(crate) held_for: Option<Duration>,
    /// The time until the hold expires unless it is renewed.
    #[field(copy)]
    pub(crate) time_left: Option<Duration>,
}

/// One waiter in a [`Status`].
#[derive(Clone, Debug, Fieldwork)]
#[fieldwork(get(doc_template = "{}"))]
pub struct Waiter {
    #[field(delegate, skip)]
    pub(crate) origin: Origin,
    /// What it asks for.
    #[field(copy)]
    pub(crate) mode: Mode,
    /// The time since it joined the queue.
    #[field(copy)]
    pub(crate) waited: Duration,
    #[field(skip)]
    pub(crate) tasks: u32,
}

impl Waiter {
    /// How many tasks it stands for, which is more than one only among the [`local_queues`](Status::local_queues).
    pub fn tasks(&self) -> usize {
        self.tasks as usize
    }
}
