//! The proof that a lock is held.

use std::{
    fmt,
    future::poll_fn,
    pin::pin,
    time::{Duration, Instant},
};

use futures::{
    FutureExt, StreamExt,
    future::{join_all, try_join_all},
    stream::FuturesUnordered,
};
use tokio::task::coop::unconstrained;

use crate::{
    engine::{self, Hold, Holds},
    env,
    telemetry::Traced,
    values::{Error, ErrorKind, FromRedisValue, Loss, Pipeline, Result, Ticket, Token},
};

/// A held lock. Dropping it releases the lock in the background, from any thread.
///
/// The lease is renewed on the client's own thread, so a blocked runtime does not cost the lock.
/// A hold can still be *lost*: to an outage that outlasts the lease, to one of 3 s while the replicas
/// lack the hold, or to `force_unlock`.
/// Use [`run`](Self::run) to stop work when that happens, and
/// [`token`](Self::token) to have your store refuse a write that comes too late.
#[must_use = "dropping a guard releases the lock"]
pub struct Guard(pub(crate) Holds);

impl Guard {
    pub(crate) fn new(holds: Holds) -> Self {
        Self(holds)
    }

    fn holds(&self) -> impl Iterator<Item = &Hold> {
        self.0.as_slice().iter()
    }

    /// `action` ends the sentence "a multi-lock cannot".
    pub(super) fn sole_hold(&self, action: &str) -> Result<&Hold> {
        match &self.0 {
            Holds::One(hold) => Ok(hold),
            Holds::All(_) => Err(Error::invalid(format!("a multi-lock cannot {action}"))),
        }
    }

    /// The fencing token of an exclusive hold.
    ///
    /// It is `None` for a read hold, a permit, a lock whose format has no token, and a multi-lock,
    /// which has [`token_for`](Self::token_for).
    pub fn token(&self) -> Option<Token> {
        match &self.0 {
            Holds::One(hold) => hold.token(),
            Holds::All(_) => None,
        }
    }

    /// The fencing token of the member with this name. If it is on several servers, it is that of
    /// the first by address.
    pub fn token_for(&self, name: impl AsRef<str>) -> Option<Token> {
        let holds = self.0.as_slice();
        let name = name.as_ref();
        let index = holds.partition_point(|hold| *hold.identity().name < *name);
        holds.get(index).filter(|hold| *hold.identity().name == *name)?.token()
    }

    /// [`token`](Self::token), for code that must not go on without one.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](ErrorKind::InvalidInput) wherever `token` is `None`.
    pub fn require_token(&self) -> Result<Token> {
        self.token().ok_or_else(|| match &self.0 {
            Holds::One(hold) => no_token(&hold.identity().name),
            Holds::All(_) => {
                Error::invalid("a multi-lock has a token for each member: use require_token_for")
            }
        })
    }

    /// [`token_for`](Self::token_for), with [`InvalidInput`](ErrorKind::InvalidInput) for `None`.
    pub fn require_token_for(&self, name: impl AsRef<str>) -> Result<Token> {
        self.token_for(&name).ok_or_else(|| no_token(name.as_ref()))
    }

    /// Whether the hold still stands. It does no I/O, and once false it is false for good.
    ///
    /// For a holder that is cut off from the server, it is false before anyone else is granted.
    pub fn is_held(&self) -> bool {
        self.holds().all(Hold::is_held)
    }

    /// Why the hold has ended, or `None` while it stands. It does no I/O.
    pub fn loss(&self) -> Option<Loss> {
        self.holds().find_map(Hold::loss)
    }

    /// When the hold ends unless it is renewed first. For a lost hold it is in the past. A fixed
    /// lease can outlast it while the same owner has another guard, but never promises to.
    ///
    /// An `Instant` does not count the time that the host is suspended, so ask again after one.
    pub fn valid_until(&self) -> Instant {
        env::to_monotonic(self.first_end())
    }

    /// When the lease ends unless it is renewed first. [`valid_until`](Self::valid_until) is the one to
    /// rely on: while the replicas lack the hold, that is only 3 s ahead, and moves on by itself.
    pub fn lease_end(&self) -> Instant {
        env::to_monotonic(self.holds().map(Hold::lease_end).min().unwrap_or_else(env::now))
    }

    fn first_end(&self) -> env::Instant {
        self.holds().map(Hold::valid_until).min().unwrap_or_else(env::now)
    }

    /// Resolves when the hold is lost. It does not borrow the guard, so it can be spawned.
    ///
    /// A release is not a loss: after one, the future stays pending.
    pub fn lost(&self) -> impl Future<Output = ()> + Send + 'static + use<> {
        let mut losses: FuturesUnordered<_> = self.holds().map(Hold::lost).collect();
        async move { losses.next().await.unwrap_or_default() }
    }

    /// Runs `work` for as long as the hold stands. [`Request::run`](crate::Request::run) locks, does
    /// this and releases in one call.
    ///
    /// ```
    /// # async fn rebuild_index() {}
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> redbaton::Result<()> {
    /// # let server = redbaton_testkit::Server::start();
    /// # let client = redbaton::Client::connect(server.url()).await?;
    /// let guard = client.mutex("index").lock().await?;
    /// guard.run(rebuild_index()).await?;
    /// guard.unlock().await
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Lost`](ErrorKind::Lost) if the hold was lost before `work` finished. `work` is then dropped
    /// without being polled again, and what it has already sent may still arrive. If it finished in
    /// the very poll during which the hold was lost, its output is dropped.
    pub async fn run<F: IntoFuture>(&self, work: F) -> Result<F::Output> {
        let output = self.poll_while_held(work).await?;
        self.check()?;
        Ok(output)
    }

    /// Polls `work` only while the hold stands. The hold may be lost during the poll that ends it.
    pub(super) async fn poll_while_held<F: IntoFuture>(&self, work: F) -> Result<F::Output> {
        let mut work = pin!(work.into_future());
        let mut lost = pin!(unconstrained(self.lost()).fuse());
        let mut stands_until = None;
        let mut traced = self.trace_work();
        let outcome = poll_fn(|context| {
            let _entered = traced.span.enter();
            // After a pause of the whole process the clock knows of a loss before the signal does.
            let now = self.holds().next().map(Hold::now);
            if lost.as_mut().poll(context).is_ready() || now >= stands_until {
                self.check()?;
                // Only a multi-lock has enough holds to be worth sparing the walk.
                stands_until = matches!(self.0, Holds::All(_)).then(|| self.first_end());
            }
            work.as_mut().poll(context).map(Ok)
        })
        .await;
        traced.end(if outcome.is_ok() { "finished" } else { "interrupted" });
        outcome
    }

    /// Runs work that cannot be stopped.
    pub(super) fn run_to_end<T>(&self, work: impl FnOnce() -> T) -> T {
        let mut traced = self.trace_work();
        let output = traced.span.in_scope(work);
        traced.end("finished");
        output
    }

    fn trace_work(&self) -> Traced {
        let name = self.holds().next().map_or("", |first| &first.identity().name);
        let kind = if let Holds::One(hold) = &self.0 { hold.kind.label() } else { "multi" };
        Traced::work(name, kind, self.token())
    }

    pub(super) fn check(&self) -> Result<()> {
        let as_loss = |error: Error| error.clone().restated(ErrorKind::Lost, error.to_string());
        self.holds().try_for_each(Hold::check).map_err(as_loss)
    }

    /// Runs your own commands on the lock's server, in one step, only if this hold still stands
    /// there. So a holder that was paused past its lease cannot write late. The result is what
    /// [`Pipeline::query`] would give.
    ///
    /// ```
    /// # use redbaton::Pipeline;
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> redbaton::Result<()> {
    /// # let server = redbaton_testkit::Server::start();
    /// # let client = redbaton::Client::connect(server.url()).await?;
    /// let key = client.tagged_key("account:7", "balance");
    /// let guard = client.mutex("account:7").lock().await?;
    /// let (balance,): (Option<u64>,) = guard.execute(Pipeline::new().get(&key)).await?;
    /// guard.execute::<()>(Pipeline::new().set(&key, balance.unwrap_or(0) + 5)).await?;
    /// guard.unlock().await
    /// # }
    /// ```
    ///
    /// The commands run once, however often the request is re-sent. They never run after a later
    /// call on this hold, after its `unlock`, or once another hold has begun. Calls on one hold
    /// take turns.
    ///
    /// # Limits
    ///
    /// - It takes the data commands that name their keys, with those for JSON, vector sets, and Bloom
    ///   and cuckoo filters: not scripts, `SORT`, `PUBLISH`, blocking commands or those about the server.
    /// - On a Cluster or behind a proxy, every key needs the lock's hash tag, as
    ///   [`Client::tagged_key`](crate::Client::tagged_key) gives it.
    /// - A pipeline has up to 5,000 commands and arguments in all, and 8 MiB of them.
    /// - The commands up to the last write run in a script, which costs the server several times what
    ///   `MULTI` does, and most for long values. The reads after that cost no more than in `MULTI`, so
    ///   put reads last. Behind a proxy, or where `MULTI` is refused, they too run in the script.
    /// - In the script, the replies that are not ignored hold up to 16 MiB and 100,000 values in all,
    ///   and integers under 2^53. Past that every write still runs, and the call gives
    ///   [`Server`](ErrorKind::Server).
    /// - If the request has to be re-sent, the reads after the last write are made again. It fails if
    ///   the other replies are over 1 MiB.
    ///
    /// # Errors
    ///
    /// | Kind | Cause | The commands |
    /// |---|---|---|
    /// | [`InvalidInput`](ErrorKind::InvalidInput) | A limit above, or a key of redbaton's own. A read hold, a permit, a multi-lock, or a red, simple or Redisson lock | Did not run |
    /// | [`Lost`](ErrorKind::Lost) | The hold has ended | Did not run |
    /// | [`Server`](ErrorKind::Server) | A command failed, or a reply does not fit `T`. As in a transaction, nothing is rolled back and the later commands run | Ran, unless the server refused all writes, as the message says |
    /// | [`NotReplicated`](ErrorKind::NotReplicated) | Too few [`replicas`](crate::ClientBuilder::replicas) acknowledged | The same |
    /// | [`Unavailable`](ErrorKind::Unavailable), [`Closed`](ErrorKind::Closed) | No answer came | May have run |
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the commands may have run or may yet run. Once a later call has
    /// succeeded, they have done so or never will.
    pub async fn execute<T: FromRedisValue>(&self, pipeline: &Pipeline) -> Result<T> {
        let hold = self.sole_hold("run commands")?;
        hold.execute(pipeline).await.map_err(Error::after_work)?.convert(pipeline)
    }

    /// Makes the lease last at least `lease` from now. It never shortens one, nor lifts a `max_hold`.
    ///
    /// # Errors
    ///
    /// [`Lost`](ErrorKind::Lost) if the hold has ended, and [`Unavailable`](ErrorKind::Unavailable)
    /// if the server did not confirm, in which case the old deadline stands.
    pub async fn extend(&self, lease: Duration) -> Result<()> {
        self.holds().try_for_each(|hold| hold.check_extension(lease))?;
        let extensions = try_join_all(self.holds().map(|hold| hold.extend(lease)));
        unconstrained(extensions).await.map(drop).map_err(Error::after_work)
    }

    /// Takes back the [`min_hold`](crate::Request::min_hold), so that the release frees the lock at
    /// once. That suits a job that has failed. It does no I/O, and covers the owner's other guards too.
    pub fn waive_min_hold(&self) {
        self.holds().for_each(Hold::waive_min_hold);
    }

    /// Releases the lock, and waits until the server or the next local task has it.
    ///
    /// # Errors
    ///
    /// [`Lost`](ErrorKind::Lost) if the hold had ended already, so that the work may not have been
    /// exclusive. After [`Unavailable`](ErrorKind::Unavailable) the release is retried in the
    /// background, and nothing is renewed. Neither is [retryable](Error::is_retryable), since the
    /// work under the lock has been done.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the release goes on in the background.
    pub async fn unlock(self) -> Result<()> {
        let outcome = match self.0 {
            Holds::One(hold) => hold.unlock().await,
            Holds::All(holds) => {
                let outcomes = unconstrained(join_all(holds.into_iter().map(Hold::unlock))).await;
                let errors = outcomes.into_iter().filter_map(Result::err);
                // A loss bears on the work that was done, so no other member's failure may hide it.
                errors.min_by_key(|error| error.loss().is_none()).map_or(Ok(()), Err)
            }
        };
        outcome.map_err(Error::after_work)
    }

    /// [`unlock`](Self::unlock) for code that is not async.
    ///
    /// # Errors
    ///
    /// As for `unlock`. In async code it gives
    /// [`InvalidInput`](ErrorKind::InvalidInput), and releases in the background.
    pub fn unlock_blocking(self) -> Result<()> {
        engine::block_on("Guard::unlock_blocking", self.unlock())
    }

    /// Gives up the hold without freeing the lock, so that another process can
    /// [`resume`](crate::Client::resume) it within `ttl`. Nobody gets in between, and nothing renews it.
    ///
    /// From this call on the guard counts as lost, and dropping it does nothing.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> redbaton::Result<()> {
    /// # let server = redbaton_testkit::Server::start();
    /// # let client = redbaton::Client::connect(server.url()).await?;
    /// let guard = client.mutex("video:9").lock().await?;
    /// let payload = guard.detach(Duration::from_secs(60)).await?.to_string();
    /// // In the process that gets the job:
    /// let guard = client.resume(&payload.parse()?).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](ErrorKind::InvalidInput), with the hold intact, for a lock that its owner holds
    /// twice, a multi-lock, a red, simple or Redisson lock, or a `ttl` outside 100 ms to 30 days.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped or the server fails, there is no ticket and the lock is released.
    pub async fn detach(&self, ttl: Duration) -> Result<Ticket> {
        self.sole_hold("be detached")?.detach(ttl).await.map_err(Error::after_work)
    }
}

fn no_token(name: &str) -> Error {
    Error::invalid(format!(
        "the guard has no fencing token for {name:?}: that needs an exclusive hold of that name, \
         on a lock other than a simple or Redisson lock"
    ))
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard")
            .field("names", &self.holds().map(|hold| &hold.identity().name).collect::<Vec<_>>())
            .field("token", &self.token())
            .field("is_held", &self.is_held())
            .finish()
    }
}
