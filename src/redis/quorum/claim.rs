//! A claim on a red lock, which asks in rounds. The nodes know only the ids of those.

use std::{
    sync::{Arc, Weak, atomic::Ordering::SeqCst},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;

use super::{
    broadcast::Broadcast,
    lock::Red,
    operation::RedOperation,
    protocol::QUICK_ROUND,
    round::{Progress, VoteRound},
    tally::{Defeat, VoteCount, VoteResult},
};
use crate::{
    env::{self, Instant},
    redis::{
        mailbox::{Mailbox, Recipient},
        watch::Watch,
    },
    store::{
        Answer, Ask, Claim, Grant, InFlight, LockStore, ReleaseArgs, Released, Shard, Update,
        Validity, Watcher, valid_until,
    },
    values::{Error, ErrorKind, Result, Terms, Token},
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
    lock: Arc<Red>,
    terms: Arc<Terms>,
    rounds: Mutex<Rounds>,
    mailbox: Mailbox,
}

/// Each round but the last has been undone.
#[derive(Default)]
struct Rounds {
    last: Option<Arc<VoteRound>>,
    /// Set by a release, after which the claim starts no round.
    ended: bool,
}

enum RoundResult {
    Granted(Grant),
    Busy(Defeat),
    AskAgain,
}

impl RedClaim {
    pub fn new(lock: Arc<Red>, terms: Arc<Terms>) -> Self {
        Self { lock, terms, rounds: Mutex::default(), mailbox: Mailbox::default() }
    }

    /// Every round that does not win is undone on every node.
    async fn ask(self: Arc<Self>, ask: Ask, mut request: InFlight) -> Result<Answer> {
        let watch = (ask == Ask::Wait).then(|| self.lock.nodes.inbox.watch(&self.lock.key));
        for number in 1..=MAX_ROUNDS {
            let round = self.next_round()?;
            let began = env::now();
            // If this future is dropped, it is the engine that undoes the round.
            request.may_run = true;
            let outcome = self.elect(&round, ask).await;
            request.may_run = false;
            if let Ok(RoundResult::Granted(grant)) = outcome {
                return Ok(Answer::Granted(grant));
            }
            self.end(&round, ReleaseArgs::default());
            let RoundResult::Busy(defeat) = outcome? else { continue };
            // Those who split the vote must not return in step.
            let spread = (4 * env::since(began) + Duration::from_millis(2)) * (1 << (number - 1));
            let delay = spread.min(LASTING_SPLIT).mul_f64(env::random());
            let is_race = defeat.split_for.is_some_and(|age| age < LASTING_SPLIT);
            if ask == Ask::Wait || !is_race || number == MAX_ROUNDS {
                return Ok(self.pause(watch, &defeat, delay));
            }
            env::sleep(delay).await;
        }
        let message = format!("the nodes of {} keep changing", self.lock.identity());
        Err(Error::new(ErrorKind::Unavailable, message))
    }

    fn next_round(self: &Arc<Self>) -> Result<Arc<VoteRound>> {
        let inbox = &self.lock.nodes.inbox;
        let round = Arc::new(self.lock.nodes.new_round(self.terms.label.as_deref()));
        let mut rounds = self.rounds.lock();
        if rounds.ended {
            return Err(ErrorKind::Closed.into());
        }
        let previous = rounds.last.replace(round.clone());
        drop(rounds);
        inbox.register(round.serial, self);
        if let Some(previous) = previous {
            inbox.forget(previous.serial);
        }
        Ok(round)
    }

    /// Asks for votes and counts them. A round has won only once a majority has stored its token.
    async fn elect(&self, round: &Arc<VoteRound>, ask: Ask) -> Result<RoundResult> {
        let nodes = &self.lock.nodes;
        // It keeps this client's tokens rising even if the nodes' clocks have stepped back.
        let least = (nodes.last_token.load(SeqCst) + 1).max(nodes.token_floor.load(SeqCst));
        let proposal = least.max(env::unix_time().as_micros() as u64);
        let operation = RedOperation::acquire(round, proposal, &self.terms, ask);
        let request = nodes.send(&self.lock.key, operation, None);
        let election = self.count_votes(round, &request).await;
        nodes.check_distinct()?;
        let win = match election? {
            VoteResult::Busy(defeat) => return Ok(RoundResult::Busy(defeat)),
            VoteResult::Won(win) => win,
        };
        let is_spent = win.is_provisional && env::since(request.created) > self.terms.lease / 2;
        if win.is_outdated || is_spent {
            nodes.last_token.fetch_max(win.token.into(), SeqCst);
            return Ok(RoundResult::AskAgain);
        }
        // The votes may have come from a process that has raised the floor.
        let token = win.token.max(Token::new(least.max(nodes.token_floor.load(SeqCst))));
        // An early voter may have restarted since, and renewed a rival's hold.
        let voters =
            (env::since(request.created) >= QUICK_ROUND).then(|| round.progress.lock().clone());
        if !win.is_stored || token != win.token || voters.is_some() {
            let timeout = nodes.settings.response_timeout;
            let update = Update { holds: 1, timeout, ..Update::default() };
            if let Validity::Lost = self.update(round, token, update, voters.as_ref()).await? {
                let message = format!("the votes for {} lapsed too soon", self.lock.identity());
                return Err(Error::new(ErrorKind::Unavailable, message));
            }
        }
        nodes.last_token.fetch_max(token.into(), SeqCst);
        let valid_until = valid_until(request.created, self.terms.lease);
        nodes.holds.lock().insert(round.serial, valid_until);
        nodes.hold_added.notify_waiters();
        Ok(RoundResult::Granted(Grant {
            token: Some(token),
            valid_until,
            min_hold_left: None,
            trust: None,
        }))
    }

    /// A win is still provisional only if the nodes that it waited for have had their time.
    async fn count_votes(&self, round: &VoteRound, request: &Broadcast) -> Result<VoteResult> {
        let nodes = &self.lock.nodes;
        loop {
            let verdict = |tally: VoteCount| tally.election(&nodes.roster.lock(), &round.roster);
            let election = nodes.decide(request, verdict).await?;
            if !matches!(&election, VoteResult::Won(win) if win.is_provisional) {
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
        let heartbeat = self.lock.nodes.settings.heartbeat().mul_f64(1.0 - env::random() / 4.0);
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
        round: &Arc<VoteRound>,
        token: Token,
        update: Update,
        before: Option<&Progress>,
    ) -> Result<Validity> {
        let nodes = &self.lock.nodes;
        let operation = RedOperation::renew(round, nodes.client.next_id().serial, token, &update);
        let request = nodes.send(&self.lock.key, operation, Some(update.timeout));
        let roster = &nodes.roster;
        let verdict =
            |tally: VoteCount| tally.renewal(&round.progress.lock(), &roster.lock(), before);
        if !nodes.decide(&request, verdict).await? {
            return Ok(Validity::Lost);
        }
        round.progress.lock().clear_lost();
        let until = valid_until(request.created, update.lease);
        nodes.holds.lock().entry(round.serial).and_modify(|known| *known = until.max(*known));
        Ok(Validity::Until(until))
    }

    fn end(&self, round: &Arc<VoteRound>, args: ReleaseArgs) -> Arc<Broadcast> {
        round.progress.lock().has_ended = true;
        self.lock.nodes.holds.lock().remove(&round.serial);
        self.lock.nodes.send(&self.lock.key, RedOperation::release(round, args), None)
    }
}

impl Claim for RedClaim {
    fn store(&self) -> &dyn LockStore {
        &*self.lock
    }

    fn terms(&self) -> &Terms {
        &self.terms
    }

    fn shard(&self) -> Option<Shard> {
        Some(Shard::default())
    }

    fn acquire(
        self: Arc<Self>,
        ask: Ask,
        request: InFlight,
        _: Instant,
    ) -> BoxFuture<'static, Result<Answer>> {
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
            self.lock.nodes.inbox.watches.notify(&self.lock.key);
            self.lock.nodes.decide(&request, |tally| tally.release(&round.progress.lock())).await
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
            self.lock.nodes.inbox.forget(round.serial);
            self.lock.nodes.holds.lock().remove(&round.serial);
        }
    }
}
