//! One round of one client, run by the library's own roster, operations and tally.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use redis::Value;

use super::super::server::{Data, KEY, Ran, Server, TICK, claim_id, ticks};
use crate::{
    redis::quorum::{
        operation::RedOperation,
        protocol::{Ballot, NodeProcess, ServerInfo, Vote},
        roster::{Roster, Summary},
        round::{Progress, VoteRound},
        tally::{VoteCount, VoteResult, Win},
    },
    store::{Ask, ReleaseArgs, Update},
    transport::Delivery,
    values::{ErrorKind, Mode, Options, Result, Token},
};

pub const NODES: usize = 3;
/// In ticks. It is also the quorum's `max_lease`.
pub const LEASE: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Request {
    Acquire { proposal: u64 },
    Confirm { token: Token, was_slow: bool },
    Renew(Token),
    Release,
}

/// A script call as it goes to a node.
#[derive(Clone, Hash)]
pub struct Call {
    pub request: Request,
    args: Vec<Vec<u8>>,
    /// The client's roster, which goes with an acquire.
    pub entries: Option<Arc<str>>,
}

#[derive(Clone, Hash)]
pub struct Client {
    index: usize,
    roster: Roster,
    before: Summary,
    progress: Progress,
    /// Set for the second request of a round that was slow.
    voters: Option<Progress>,
    /// What each node has yet to be sent.
    pub queues: [Vec<Request>; NODES],
    pub last: Request,
    votes: Votes,
    is_counting: bool,
}

/// The replies to the last request.
#[derive(Clone, Default)]
struct Votes([Option<Result<Ballot>>; NODES]);

impl Client {
    /// It has met these processes, but has told no node of them yet.
    pub fn start(index: usize, processes: &[NodeProcess], now: Duration) -> Self {
        let mut roster = Roster::new(NODES);
        processes.iter().enumerate().for_each(|(node, it)| _ = roster.observe(node, it));
        let before = roster.summary.clone();
        let round = VoteRound::new(claim_id(index), String::new(), before.clone(), NODES);
        let (progress, last) =
            (round.progress.into_inner(), Request::Acquire { proposal: now.as_micros() as u64 });
        Self {
            index,
            roster,
            before,
            progress,
            voters: None,
            queues: [(); NODES].map(|()| vec![last]),
            last,
            votes: Votes::default(),
            is_counting: true,
        }
    }

    pub fn send(&mut self, request: Request) {
        self.stop_counting();
        (self.last, self.is_counting) = (request, request != Request::Release);
        self.queues.iter_mut().for_each(|queue| queue.push(request));
        self.voters = matches!(request, Request::Confirm { was_slow: true, .. })
            .then(|| self.progress.clone());
        if request == Request::Release {
            self.progress.has_ended = true;
            // Only a release can be needed from now on.
            for (queue, node) in self.queues.iter_mut().zip(&self.progress.nodes) {
                queue.retain(|request| *request == Request::Release && node.needs_release());
            }
            (self.roster, self.before) = (Roster::new(NODES), Summary::default());
        }
    }

    /// Forgets what no longer matters, so that more states are equal.
    pub fn stop_counting(&mut self) {
        (self.votes, self.voters, self.is_counting) = (Votes::default(), None, false);
    }

    /// Takes the next request for `node`.
    pub fn next_call(&mut self, node: usize) -> Call {
        let request = self.queues[node].remove(0);
        let args = self.with_operation(request, |operation| {
            let mut args = Vec::new();
            assert!(operation.encode(node, &mut args));
            args.into_iter().map(<[u8]>::to_vec).collect()
        });
        // It may have been on its way ever since the round began.
        let entries =
            matches!(request, Request::Acquire { .. }).then(|| self.before.entries.clone());
        Call { request, args, entries }
    }

    /// `ran` is `None` if the call was lost.
    pub fn receive(&mut self, node: usize, call: &Call, ran: Option<&Ran>) {
        let vote = ran.ok_or(ErrorKind::Unavailable.into()).map(|ran| {
            let process = process(ran);
            if call.request != Request::Release && !self.progress.has_ended {
                self.roster.observe(node, &process);
                if let Vote::Roster(entries) = Vote::parse(&ran.replies[1], KEY).unwrap() {
                    self.roster.merge(&entries);
                }
            }
            let vote =
                self.with_operation(call.request, |it| it.vote(call.reply(ran), KEY)).unwrap();
            // Only these count by who gave them, and the rest would multiply the states.
            let matters = matches!(vote, Vote::Granted(_) | Vote::Busy(_) | Vote::Renewed);
            Ballot { vote, process: matters.then_some(process) }
        });
        let outcome = vote.as_ref().map(|ballot| &ballot.vote).map_err(|_| Delivery::Unknown);
        self.with_operation(call.request, |operation| operation.note(node, outcome));
        match call.request {
            Request::Release if vote.is_err() => self.queues[node].push(Request::Release),
            Request::Release => {}
            _ if self.is_counting && self.queues[node].is_empty() => {
                self.votes.0[node] = Some(vote)
            }
            _ => {}
        }
    }

    /// The election's result, once there is one. `Some(None)` is any result but a win that stands.
    pub fn election(&self) -> Option<Option<Win>> {
        Some(match self.tally().election(&self.roster, &self.before)? {
            Ok(VoteResult::Won(win)) if !win.is_outdated => Some(win),
            _ => None,
        })
    }

    pub fn is_renewed(&self) -> Option<bool> {
        self.tally()
            .renewal(&self.progress, &self.roster, self.voters.as_ref())
            .map(|verdict| verdict.unwrap_or(false))
    }

    pub fn vote(&self, node: usize) -> Option<&Result<Ballot>> {
        self.votes.0[node].as_ref()
    }

    pub fn has_met(&self, run_id: &str) -> bool {
        self.before.entries.contains(run_id)
    }

    fn tally(&self) -> VoteCount<'_> {
        VoteCount { votes: &self.votes.0, is_silent: &|_| true }
    }

    fn with_operation<T>(
        &mut self,
        request: Request,
        action: impl FnOnce(&RedOperation) -> T,
    ) -> T {
        let round =
            VoteRound::new(claim_id(self.index), "1 host ".into(), self.before.clone(), NODES);
        let (round, lease) = (Arc::new(round), TICK * LEASE.into());
        *round.progress.lock() = self.progress.clone();
        let update = Update { holds: 1, ..Update::default() };
        let outcome = action(&match request {
            Request::Acquire { proposal } => {
                let terms = Options::default().terms(Mode::Exclusive, lease).unwrap();
                RedOperation::acquire(&round, proposal, &terms, Ask::Try)
            }
            Request::Confirm { token, .. } => RedOperation::renew(&round, 1, token, &update),
            Request::Renew(token) => {
                RedOperation::renew(&round, 2, token, &Update { lease, ..update })
            }
            Request::Release => RedOperation::release(&round, ReleaseArgs::default()),
        });
        self.progress = round.progress.lock().clone();
        outcome
    }
}

impl Call {
    /// The retention is one tick.
    pub fn run(&self, server: &Server, data: &Data, now: Duration) -> Ran {
        let header = format!("{0} {0} noeviction ", ticks(1));
        let (mut keys, mut args) = (vec![KEY], vec![header.as_bytes(), b"1"]);
        let roster = self.entries.clone().map(|entries| RedOperation::Roster { entries });
        if let Some(roster) = &roster {
            keys.insert(0, "p:roster");
            roster.encode(0, &mut args);
        }
        args.extend(self.args.iter().map(Vec::as_slice));
        server.run(data, now, "red/batch", &keys, &args)
    }

    /// It follows the node's identity, and the roster if that was sent.
    pub fn reply<'a>(&self, ran: &'a Ran) -> &'a Value {
        &ran.replies[1 + usize::from(self.entries.is_some())]
    }
}

pub fn process(ran: &Ran) -> NodeProcess {
    ServerInfo::parse(&ran.replies[0]).unwrap().unwrap().process(TICK * LEASE.into(), false)
}

impl Hash for Votes {
    fn hash<H: Hasher>(&self, state: &mut H) {
        format!("{:?}", self.0).hash(state);
    }
}
