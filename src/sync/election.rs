//! Leader election.
//!
//! The leader holds the fair lock of the name, and its value is a field of that lock's record. The value
//! is set before the caller gets its hold, counts only while that stands, and moves with it to a ticket.

use std::{
    any::Any,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};

use super::{guard::Guard, lock::Lock, named_record::NamedRecord, request::Request};
use crate::{
    engine::{Follower, Hold, LockSet, NamedLock, OnHold, Wait, block_on},
    env::Instant,
    redis::{
        keys::Keys,
        native::NativeClaim,
        reply::{Rest, reply},
        script::script,
    },
    values::{ClaimId, Error, ErrorKind, GrantId, Leader, Result, Token, check_length},
};

const MAX_VALUE_BYTES: usize = 4096;
/// Between two campaigns, which a short `outage_limit` can end at once.
const CAMPAIGN_PAUSE: Duration = Duration::from_millis(250);

/// What the script takes in place of a value, to withdraw the leader's.
const RESIGN: &str = "";
/// The same for a hold that brings no value. If it is a re-entry, the leader's must stay.
const KEEP_VALUE: &str = "?";

script! {
    struct ReadLeader { client: String, info: String }
    runs "election/read" on BothKeys -> Leading;
}

script! {
    struct Proclaim { id: ClaimId, token: Token, serial: u64, value: String }
    runs "election/proclaim" on BothKeys and replicas -> Proclaimed;
}

reply! {
    enum Leading {
        "leader" => Leader {
            token: Token,
            revision: u64,
            held_for: Duration,
            time_left: Duration,
            pid: u32,
            host: String,
            value: Rest,
        },
        "vacant" => Vacant,
    }
}

reply! {
    enum Proclaimed {
        "proclaimed" => Yes,
        "lost" => Lost,
    }
}

/// Chooses one leader among processes, and tells everyone who it is. From
/// [`Client::election`](crate::Client::election).
///
/// Candidates lead in order of arrival. The leader holds the fair lock of this name, so it can be
/// lost as any lock can, and for a moment a paused process can think that it still leads. Do the
/// leader's work under [`run`](Self::run), and have stores check its token. As a [`Lock`] it
/// campaigns with an empty value, or on re-entry keeps the leader's.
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
#[derive(Clone, Debug)]
pub struct Election {
    lock: Lock,
    candidate: NamedLock,
    record: NamedRecord,
}

/// The right to lead. Dropping it lets the next candidate in.
#[derive(Debug, derive_more::Deref, derive_more::Into)]
#[must_use = "dropping a leadership resigns it"]
pub struct Leadership(Guard);

/// The leaders of an election, as they change. From [`Election::watch`].
#[derive(derive_more::Debug)]
#[must_use = "a watch does nothing until it is read"]
pub struct Leaders(#[debug(skip)] BoxStream<'static, Result<Option<Leader>>>);

impl Election {
    pub(crate) fn new(candidate: NamedLock, record: NamedRecord) -> Self {
        Self {
            lock: Lock(with_value(&candidate, KEEP_VALUE)),
            candidate,
            record: with_watchers(record),
        }
    }

    /// Campaigns with `value`, and runs `work` with the fencing token while it leads. On a loss it drops
    /// the work and campaigns again, through any outage, and then starts the work anew.
    ///
    /// It resigns and returns the output when the work ends. When a [drain](crate::Client::drain) begins
    /// it drops the work, resigns and returns `None`, so the next candidate leads at once.
    ///
    /// ```
    /// # async fn schedule(_: redbaton::Token) {}
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> redbaton::Result<()> {
    /// # let server = redbaton_testkit::Server::start();
    /// # let client = redbaton::Client::connect(server.url()).await?;
    /// client.election("scheduler").run("10.0.0.7:8080", |token| schedule(token)).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Only those of a campaign that trying again cannot mend, such as [`Denied`](ErrorKind::Denied).
    /// The work has then not ended, but may have been started and dropped.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, so is the work, and the next candidate leads.
    pub async fn run<F: IntoFuture>(
        &self,
        value: impl AsRef<str>,
        mut work: impl FnMut(Token) -> F,
    ) -> Result<Option<F::Output>> {
        while let Some(leadership) = self.next_term(value.as_ref()).await? {
            let token = leadership.require_token()?;
            let output = tokio::select! {
                biased;
                () = self.record.engine.draining() => None,
                output = leadership.poll_while_held(async { work(token).await }) => output.ok(),
            };
            // The output stands whatever becomes of the release, which goes on in the background.
            let _ = leadership.resign().await;
            if output.is_some() {
                return Ok(output);
            }
        }
        Ok(None)
    }

    /// [`run`](Self::run) for code that is not async. Such work cannot be stopped from outside, so it
    /// should give `None` once it no longer [holds](Guard::is_held), or the client
    /// [is draining](crate::Client::is_draining). After `None` it resigns and campaigns again.
    pub fn run_blocking<T>(
        &self,
        value: impl AsRef<str>,
        mut work: impl FnMut(&Leadership) -> Option<T>,
    ) -> Result<Option<T>> {
        while let Some(leadership) =
            block_on("Election::run_blocking", self.next_term(value.as_ref()))?
        {
            let output = leadership.run_to_end(|| work(&leadership));
            let _ = block_on("Election::run_blocking", leadership.resign());
            if output.is_some() {
                return Ok(output);
            }
        }
        Ok(None)
    }

    /// Gives `None` once the client is draining.
    async fn next_term(&self, value: &str) -> Result<Option<Leadership>> {
        let NamedRecord { engine, identity, .. } = &self.record;
        loop {
            match self.campaign(value).await {
                Err(error) if error.kind() == ErrorKind::Closed => {
                    return engine.check_process().map(|()| None);
                }
                Err(error)
                    if error.is_outage() || error.is_retryable() || error.loss().is_some() =>
                {
                    tracing::warn!(name = ?identity.name, %error, "a campaign failed, and starts again");
                    // Only a close ends it early, which the next campaign finds.
                    let _ = engine.sleep(identity, CAMPAIGN_PAUSE).await;
                }
                outcome => return outcome.map(Some),
            }
        }
    }

    /// Waits to become the leader, with a value of up to 4 KiB for others to read.
    pub fn campaign(&self, value: impl AsRef<str>) -> Request<'static, Leadership> {
        Request::waiting(encode(value.as_ref()).map(|value| with_value(&self.candidate, &value)))
    }

    /// Becomes the leader if nobody leads or waits to, and otherwise gives `None`.
    pub fn try_campaign(&self, value: impl AsRef<str>) -> Request<'static, Option<Leadership>> {
        Request::trying(encode(value.as_ref()).map(|value| with_value(&self.candidate, &value)))
    }

    /// Who leads now, if anyone does.
    pub async fn leader(&self) -> Result<Option<Leader>> {
        let read = ReadLeader { client: String::new(), info: String::new() };
        Ok(self.record.call(read).await?.leader())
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
        let read =
            ReadLeader { client: self.record.server.client.word(), info: self.record.info() };
        let follower = self.record.follow(read, Leading::lasts, Wait::new(None), "changed");
        let watch = LeaderWatch { follower, newest: None, shown: None };
        let changes = stream::unfold(Some(watch), |watch| async {
            let mut watch = watch?;
            let change = watch.next_change().await;
            let ends =
                matches!(watch.shown, Some(Err(ErrorKind::Closed | ErrorKind::InvalidInput)));
            Some((change, (!ends).then_some(watch)))
        });
        Leaders(changes.fuse().boxed())
    }
}

/// The value as `lua/election/proclaim.lua` takes it.
fn encode(value: &str) -> Result<String> {
    check_length("the leader's value", value, MAX_VALUE_BYTES).map(|()| format!("={value}"))
}

/// The lock's record, with that of its watchers as the second key.
fn with_watchers(record: NamedRecord) -> NamedRecord {
    NamedRecord { keys: Keys::pair("", record.keys.record(), ":watchers"), ..record }
}

/// The lock whose every hold begins by proclaiming `value`, also as a member of a multi-lock.
fn with_value(candidate: &NamedLock, value: &str) -> LockSet {
    let value = Arc::<str>::from(value);
    let on_hold: Arc<OnHold> = Arc::new(move |hold, wait| {
        let value = value.clone();
        Box::pin(async move { proclaim(hold, &value, Some(wait)).await })
    });
    LockSet::One(NamedLock { on_hold: Some(on_hold), ..candidate.clone() })
}

/// Sets the hold's value, as the script spells it. With `wait`, it is the end of a request.
async fn proclaim(hold: &Hold, value: &str, wait: Option<Wait>) -> Result<()> {
    hold.check()?;
    let record = NamedRecord::of_lock(&hold.engine, hold.claim().store()).map(with_watchers);
    let Some((record, GrantId { id, token })) = record.zip(hold.grant_id()) else {
        return Err(Error::invalid(format!("{} is not an election", hold.identity())));
    };
    let serial = record.server.client.next_id().serial;
    if let Some(claim) = (hold.claim() as &dyn Any).downcast_ref::<NativeClaim>() {
        claim.remember_leader(serial, value);
    }
    let script = Proclaim { id, token, serial, value: value.to_owned() };
    let outcome = match wait {
        Some(wait) => record.call_within(wait, script).await,
        None => record.call(script).await,
    };
    match outcome {
        // The master may have forgotten the hold. A renewal then puts it back, with this value.
        Ok(Proclaimed::Lost) => hold.extend(Duration::ZERO).await,
        outcome => hold.check().and(outcome.map(drop)),
    }
}

impl Leading {
    fn leader(self) -> Option<Leader> {
        let Self::Leader { token, revision, pid, host, value, .. } = self else { return None };
        Some(Leader { token, revision, value: value.0, host: host.into(), pid })
    }

    /// An expiry is not announced, so a watch looks again just after it is due.
    fn lasts(&self) -> Duration {
        match self {
            Self::Leader { time_left, .. } => *time_left + Duration::from_millis(2),
            Self::Vacant => Duration::MAX,
        }
    }
}

struct LeaderWatch {
    follower: Follower<Leading>,
    newest: Option<LeaderSighting>,
    shown: Option<Result<Option<Leader>, ErrorKind>>,
}

struct LeaderSighting {
    leader: Leader,
    /// When the last read that showed it was sent.
    read: Instant,
}

impl LeaderWatch {
    async fn next_change(&mut self) -> Result<Option<Leader>> {
        loop {
            let state = self.follower.next().await.map(|reply| self.unless_outdated(reply));
            let seen = Some(state.clone().map_err(|error| error.kind()));
            if seen != self.shown {
                self.shown = seen;
                return state;
            }
        }
    }

    /// After a failover the server can be behind what it said before.
    fn unless_outdated(&mut self, reply: Leading) -> Option<Leader> {
        let Leading::Leader { held_for, .. } = reply else { return None };
        let leader = reply.leader()?;
        let read = self.follower.last_read?;
        match &self.newest {
            Some(LeaderSighting { leader: newest, .. })
                if leader.token == newest.token && leader.revision < newest.revision =>
            {
                return Some(newest.clone());
            }
            // A lower token is that of an earlier leader, unless the server's clock has stepped back.
            // Its hold then began after the last one was seen.
            Some(newest)
                if leader.token < newest.leader.token
                    && newest.read + held_for + held_for / 100 >= read =>
            {
                return None;
            }
            _ => {}
        }
        self.newest = Some(LeaderSighting { leader: leader.clone(), read });
        Some(leader)
    }
}

impl Leadership {
    /// Changes the value that others see, and keeps leading.
    ///
    /// # Errors
    ///
    /// [`Lost`](ErrorKind::Lost) if the leadership has ended, and then nothing is changed.
    pub async fn proclaim(&self, value: impl AsRef<str>) -> Result<()> {
        let value = encode(value.as_ref())?;
        proclaim(self.sole_hold("lead")?, &value, None).await.map_err(Error::after_work)
    }

    /// Tells the watchers, and lets the next candidate lead.
    ///
    /// # Errors
    ///
    /// As for [`Guard::unlock`].
    pub async fn resign(self) -> Result<()> {
        let hold = self.sole_hold("lead")?;
        // An owner that has another guard goes on leading.
        if !hold.is_reentered() {
            proclaim(hold, RESIGN, None).await.map_err(Error::after_work)?;
        }
        self.0.unlock().await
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

inspection!(Election);
into_lock!(Election);
guard_wrapper!(Leadership);
