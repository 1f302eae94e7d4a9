//! A claim on a red lock, which asks in rounds. The nodes know only the ids of those.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;

use super::{
    nodes::Nodes,
    operation::Operation,
    protocol::QUICK_ROUND,
    request::Request,
    round::{Progress, Round},
    tally::{Defeat, Election, Tally},
};
use crate::{
    env,
    redis::{
        mailbox::{Mailbox, Recipient},
        watch::Watch,
    },
    store::{
        Answer, Ask, Claim, Grant, InFlight, LockStore, ReleaseArgs, Released, Shard, Update,
        Validity, Watcher, valid_until,
    },
    values::{
        error::{Error, ErrorKind, Result},
        options::Terms,
        token::Token,
    },
};

/// How many rounds one acquire may take. Two tries that split the vote come back at random within
/// a span that doubles, so they all but never collide this often.
const MAX_ROUNDS: u32 = 6;
/// A split that has lasted this long is no race, but a holder with nodes down.
const LASTING_SPLIT: Duration = Duration::from_secs(1);
/// After a split vote, the least time to wait for a hint before asking again without one.
const SPLIT_PAUSE: Duration = Duration::from_millis(10);
/// Covers the rounding of a rival's time left.
const EXPIRY_MARGIN: Duration = Duration::from_millis(2);

pub(super) struct RedClaim {
    store: Arc<dyn LockStore>,
    nodes: Arc<Nodes>,
    key: Arc<str>,
    terms: Arc<Terms>,
    rounds: Mutex<Rounds>,
    mailbox: Mailbox,
}

/// Each round but the last has been undone.
#[derive(Default)]
struct Rounds {
    last: Option<Arc<Round>>,
    /// Set by a release, after which the claim starts no round.
    ended: bool,
}

enum Outcome {
    Granted(Grant),
    Busy(Defeat),
    AskAgain,
}

impl RedClaim {
    pub fn new(
        store: Arc<dyn LockStore>,
        nodes: Arc<Nodes>,
        key: Arc<str>,
        terms: Arc<Terms>,
    ) -> Self {
        Self { store, nodes, key, terms, rounds: Mutex::default(), mailbox: Mailbox::default() }
    }

    /// Every round that does not win is undone on every node.
    async fn ask(self: Arc<Self>, ask: Ask, mut request: InFlight) -> Result<Answer> {
        let watch = (ask == Ask::Wait).then(|| self.nodes.inbox.watch(&self.key));
        for number in 1..=MAX_ROUNDS {
            let (round, began) = (self.next_round()?, env::now());
            // If this future is dropped, it is the engine that undoes the round.
            request.may_run = true;
            let outcome = self.elect(&round, ask).await;
            request.may_run = false;
            if let Ok(Outcome::Granted(grant)) = outcome {
                return Ok(Answer::Granted(grant));
            }
            self.end(&round, ReleaseArgs::default());
            let Outcome::Busy(defeat) = outcome? else { continue };
            // Those who split the vote must not return in step.
            let spread = (4 * env::since(began) + Duration::from_millis(2)) * (1 << (number - 1));
            let delay = spread.min(LASTING_SPLIT).mul_f64(env::random());
            let is_race = defeat.split_for.is_some_and(|age| age < LASTING_SPLIT);
            if ask == Ask::Wait || !is_race || number == MAX_ROUNDS {
                return Ok(self.pause(watch, &defeat, delay));
            }
            env::sleep(delay).await;
        }
        let message = format!("the nodes of {} keep changing", self.store.identity());
        Err(Error::new(ErrorKind::Unavailable, message))
    }

    fn next_round(self: &Arc<Self>) -> Result<Arc<Round>> {
        let inbox = &self.nodes.inbox;
        let round = Arc::new(self.nodes.new_round(self.terms.label.as_deref()));
        let mut rounds = self.rounds.lock();
        if rounds.ended {
            return Err(ErrorKind::Closed.into());
        }
        let previous = rounds.last.replace(round.clone());
        drop(rounds);
        inbox.register(round.serial, self);
        previous.inspect(|previous| inbox.forget(previous.serial));
        Ok(round)
    }

    /// Asks for votes and counts them. A round has won only once a majority has stored its token.
    async fn elect(&self, round: &Arc<Round>, ask: Ask) -> Result<Outcome> {
        let nodes = &self.nodes;
        // It keeps this client's tokens rising even if the nodes' clocks have stepped back.
        let floor = || *nodes.shared.token_floor.lock();
        let least = nodes.last_token.lock().map(|token| token.plus(1)).max(floor());
        let proposal = (env::unix_time().as_micros() as u64).max(least.map_or(0, u64::from));
        let request =
            nodes.send(&self.key, Operation::acquire(round, proposal, &self.terms, ask), None);
        let election = self.count_votes(round, &request).await;
        nodes.check_distinct()?;
        let win = match election? {
            Election::Busy(defeat) => return Ok(Outcome::Busy(defeat)),
            Election::Won(win) => win,
        };
        let is_spent = win.is_provisional && env::since(request.created) > self.terms.lease / 2;
        if win.is_outdated || is_spent {
            nodes.see_token(Some(win.token));
            return Ok(Outcome::AskAgain);
        }
        // The votes may have come from a process that has raised the floor.
        let token = least.max(floor()).map_or(win.token, |least| least.max(win.token));
        // An early voter may have restarted since, and renewed a rival's hold.
        let voters =
            (env::since(request.created) >= QUICK_ROUND).then(|| round.progress.lock().clone());
        if !win.is_stored || token != win.token || voters.is_some() {
            let timeout = nodes.shared.settings.response_timeout;
            let update = Update { holds: 1, timeout, ..Update::default() };
            if let Validity::Lost = self.update(round, token, update, voters.as_ref()).await? {
                let identity = self.store.identity();
                let message =
                    format!("the votes for {identity} lapsed before their token was stored");
                return Err(Error::new(ErrorKind::Unavailable, message));
            }
        }
        nodes.see_token(Some(token));
        let valid_until = valid_until(request.created, self.terms.lease);
        nodes.holds.lock().insert(round.serial, valid_until);
        Ok(Outcome::Granted(Grant { token: Some(token), valid_until }))
    }

    /// A win is still provisional only if the nodes that it waited for have had their time.
    async fn count_votes(&self, round: &Round, request: &Request) -> Result<Election> {
        let (nodes, roster) = (&self.nodes, &self.nodes.shared.roster);
        loop {
            let election = nodes
                .decide(request, |tally| tally.election(&roster.lock(), &round.roster))
                .await?;
            if !matches!(&election, Election::Won(win) if win.is_provisional) {
                return Ok(election);
            }
            match nodes.grace_end(request) {
                Some(end) if end <= env::now() => return Ok(election),
                Some(end) => _ = env::timeout_at(end, request.replied.notified()).await,
                None => {}
            }
        }
    }

    /// Waits for a hint of a release, until a rival's time ends or for a heartbeat at most.
    fn pause(&self, watch: Option<Watch>, defeat: &Defeat, delay: Duration) -> Answer {
        let heartbeat = self.nodes.shared.settings.heartbeat().mul_f64(1.0 - env::random() / 4.0);
        // The older a split, the likelier that it is a holder, and the slower the polling.
        let poll =
            defeat.split_for.map_or(heartbeat, |age| (age / 2).max(SPLIT_PAUSE).min(heartbeat));
        let end = env::now() + poll.min(defeat.time_left + EXPIRY_MARGIN);
        let delay = defeat.split_for.map(|_| delay);
        Answer::Busy(Box::pin(async move {
            if let Some(delay) = delay {
                env::sleep(delay).await;
            }
            if let Some(watch) = watch {
                let _ = env::timeout_at(end, watch.notified()).await;
            }
        }))
    }

    async fn update(
        &self,
        round: &Arc<Round>,
        token: Token,
        update: Update,
        before: Option<&Progress>,
    ) -> Result<Validity> {
        let operation = Operation::renew(round, self.nodes.client.next_id().serial, token, &update);
        let request = self.nodes.send(&self.key, operation, Some(update.timeout));
        let roster = &self.nodes.shared.roster;
        let verdict = |tally: Tally| tally.renewal(&round.progress.lock(), &roster.lock(), before);
        if !self.nodes.decide(&request, verdict).await? {
            return Ok(Validity::Lost);
        }
        round.progress.lock().clear_lost();
        let until = valid_until(request.created, update.lease);
        self.nodes.holds.lock().entry(round.serial).and_modify(|known| *known = until.max(*known));
        Ok(Validity::Until(until))
    }

    fn end(&self, round: &Arc<Round>, args: ReleaseArgs) -> Arc<Request> {
        round.progress.lock().has_ended = true;
        self.nodes.holds.lock().remove(&round.serial);
        self.nodes.send(&self.key, Operation::release(round, args), None)
    }
}

impl Claim for RedClaim {
    fn store(&self) -> &dyn LockStore {
        &*self.store
    }

    fn terms(&self) -> &Terms {
        &self.terms
    }

    fn shard(&self) -> Option<Shard> {
        Some(Shard::default())
    }

    fn acquire(self: Arc<Self>, ask: Ask, request: InFlight) -> BoxFuture<'static, Result<Answer>> {
        self.ask(ask, request).boxed()
    }

    fn renew(&self, update: Update) -> BoxFuture<'_, Result<Validity>> {
        let round = self.rounds.lock().last.clone();
        Box::pin(async move {
            let Some((round, token)) = round.zip(update.token) else { return Ok(Validity::Lost) };
            self.update(&round, token, update, None).await
        })
    }

    fn release(&self, args: ReleaseArgs) -> BoxFuture<'_, Result<Released>> {
        Box::pin(async move {
            let round = {
                let mut rounds = self.rounds.lock();
                rounds.ended = true;
                rounds.last.clone()
            };
            let Some(round) = round else { return Ok(Released::Absent) };
            let request = self.end(&round, args);
            // A local waiter's request follows this one on every node, so it need not wait for it.
            self.nodes.inbox.watches.notify(&self.key);
            self.nodes.decide(&request, |tally| tally.release(&round.progress.lock())).await
        })
    }

    fn watch(&self, watcher: Weak<dyn Watcher>) {
        self.mailbox.watch(watcher);
    }
}

impl Recipient for RedClaim {
    fn mailbox(&self) -> &Mailbox {
        &self.mailbox
    }
}

impl Drop for RedClaim {
    fn drop(&mut self) {
        if let Some(round) = &self.rounds.get_mut().last {
            self.nodes.inbox.forget(round.serial);
            self.nodes.holds.lock().remove(&round.serial);
        }
    }
}
