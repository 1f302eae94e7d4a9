//! Leader election.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};

use super::{Lock, guard::Guard, request::Request};
use crate::{
    engine::{Follower, LockSet, Member},
    store::ElectionStore,
    values::{
        error::{Error, ErrorKind, Result},
        leader::Leader,
        options::{check_name, check_proclamation},
    },
};

/// Chooses one leader among processes, and tells everyone who it is. From
/// [`Client::election`](crate::Client::election).
///
/// Candidates lead in order of arrival. The leader holds the fair lock of this name, so it can be
/// lost as any lock can, and for a moment a paused process can think that it still leads. Do the
/// leader's work under [`run`](Guard::run), and have stores check its token. As a [`Lock`] it
/// campaigns with an empty value.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> redbaton::Result<()> {
/// # let server = redbaton_testkit::Server::start();
/// # let client = redbaton::Client::connect(server.url()).await?;
/// let election = client.election("scheduler");
/// let leadership = election.campaign("10.0.0.7:8080").await?;
/// // In any process:
/// assert_eq!(election.leader().await?.unwrap().value(), "10.0.0.7:8080");
/// leadership.resign().await
/// # }
/// ```
#[derive(Clone)]
pub struct Election {
    lock: Lock,
    member: Member,
    store: Arc<dyn ElectionStore>,
}

/// The right to lead. Dropping it lets the next candidate in.
#[derive(Debug)]
#[must_use = "dropping a leadership resigns it"]
pub struct Leadership(Guard);

/// The leaders of an election, as they change. From [`Election::watch`].
#[must_use = "a watch does nothing until it is read"]
pub struct Leaders(BoxStream<'static, Result<Option<Leader>>>);

impl Election {
    pub(crate) fn new(member: Member, store: Arc<dyn ElectionStore>) -> Self {
        Self { lock: Lock(LockSet::Campaign(member.clone(), "".into())), member, store }
    }

    /// Waits to become the leader, with a value of up to 4 KiB for others to read.
    pub fn campaign(&self, value: impl AsRef<str>) -> Request<'static, Leadership> {
        Request::waiting(LockSet::Campaign(self.member.clone(), value.as_ref().into()))
    }

    /// Becomes the leader if nobody leads or waits to, and otherwise gives `None`.
    pub fn try_campaign(&self, value: impl AsRef<str>) -> Request<'static, Option<Leadership>> {
        Request::trying(LockSet::Campaign(self.member.clone(), value.as_ref().into()))
    }

    /// Who leads now, if anyone does.
    pub async fn leader(&self) -> Result<Option<Leader>> {
        check_name(&self.member.identity().name)?;
        self.member.worker().call_about(self.member.identity(), || self.store.leader()).await
    }

    /// The present leader or vacancy, and then each change. A slow reader skips some, but never sees
    /// an older leader or value after a newer one. All of a client's watchers share one poll.
    ///
    /// A new leader or value, a resignation and an expiry show at once. A leadership that was
    /// dropped or evicted, with no successor, shows within a second.
    ///
    /// An outage that outlasts the [`outage_limit`](crate::ClientBuilder::outage_limit) gives one
    /// error. The stream goes on with the present state when the server is back, and ends after
    /// [`Closed`](ErrorKind::Closed) or [`InvalidInput`](ErrorKind::InvalidInput).
    pub fn watch(&self) -> Leaders {
        if let Err(error) = check_name(&self.member.identity().name) {
            return Leaders(stream::iter([Err(error)]).boxed());
        }
        let follower = Follower::new(self.member.worker().clone(), self.store.clone());
        let watch = Watch { follower, newest: None, shown: None };
        let changes = stream::unfold(Some(watch), |watch| async {
            let mut watch = watch?;
            let change = watch.next_change().await;
            let goes_on = watch.shown != Some(Err(ErrorKind::Closed));
            Some((change, goes_on.then_some(watch)))
        });
        Leaders(changes.fuse().boxed())
    }
}

struct Watch {
    follower: Follower<Option<Leader>>,
    newest: Option<Leader>,
    shown: Option<Result<Option<Leader>, ErrorKind>>,
}

impl Watch {
    async fn next_change(&mut self) -> Result<Option<Leader>> {
        let age = |leader: &Leader| (leader.token, leader.revision);
        loop {
            let mut state = self.follower.next().await;
            // After a failover the server can be behind what it said before.
            if let Ok(leader @ Some(_)) = &mut state {
                if leader.as_ref().map(age) >= self.newest.as_ref().map(age) {
                    self.newest = leader.clone();
                } else {
                    *leader = self
                        .newest
                        .clone()
                        .filter(|newest| Some(newest.token) == leader.as_ref().map(Leader::token));
                }
            }
            let seen = Some(state.clone().map_err(|error| error.kind()));
            if seen != self.shown {
                self.shown = seen;
                return state;
            }
        }
    }
}

impl Leadership {
    /// Changes the value that others see, and keeps leading.
    ///
    /// # Errors
    ///
    /// [`Lost`](ErrorKind::Lost) if the leadership has ended, and then nothing is changed.
    pub async fn proclaim(&self, value: impl AsRef<str>) -> Result<()> {
        check_proclamation(value.as_ref())?;
        self.set(Some(value.as_ref())).await
    }

    /// Tells the watchers, and lets the next candidate lead.
    ///
    /// # Errors
    ///
    /// As for [`Guard::unlock`].
    pub async fn resign(self) -> Result<()> {
        self.set(None).await?;
        self.0.unlock().await
    }

    async fn set(&self, value: Option<&str>) -> Result<()> {
        for hold in self.0.0.as_slice() {
            hold.proclaim(value).await.map_err(Error::after_work)?;
        }
        Ok(())
    }
}

impl Leaders {
    /// The next change. This is the [`Stream`]'s own, without the need to import a trait.
    pub async fn next(&mut self) -> Option<Result<Option<Leader>>> {
        self.0.next().await
    }
}

impl Stream for Leaders {
    type Item = Result<Option<Leader>>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(context)
    }
}

impl fmt::Debug for Election {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Election").field("lock", &self.lock).finish_non_exhaustive()
    }
}

impl fmt::Debug for Leaders {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Leaders").finish_non_exhaustive()
    }
}

inspection!(Election);
into_lock!(Election);
guard_wrapper!(Leadership);
