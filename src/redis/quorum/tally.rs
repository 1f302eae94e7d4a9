//! What the replies so far decide. It does no I/O and reads no clock.

use std::time::Duration;

use super::{
    protocol::{Ballot, NodeHolder, NodeProcess, Rival, Vote},
    roster::{Roster, Summary, includes},
    round::{HoldStage, Progress},
};
use crate::{
    store::Released,
    values::{Error, Holder, Result, Token},
};

#[derive(Clone, Copy)]
pub(in crate::redis) struct VoteCount<'a> {
    pub votes: &'a [Option<Result<Ballot>>],
    /// Whether a node's last call met an outage.
    pub is_silent: &'a dyn Fn(usize) -> bool,
}

/// `None` only while a node has yet to answer.
pub(in crate::redis) type Decision<T> = Option<Result<T, NoMajority>>;

pub(in crate::redis) struct NoMajority;

pub(in crate::redis) enum VoteResult {
    Won(Win),
    Busy(Defeat),
}

pub(in crate::redis) struct Win {
    pub token: Token,
    /// Whether a majority voted for this very token.
    pub is_stored: bool,
    /// It rests on young nodes, and a node that has yet to answer may know of their restart.
    pub is_provisional: bool,
    /// The client learnt something about its voters during the round, and must ask again. That
    /// also tells the nodes what it has learnt, before it holds the lock.
    pub is_outdated: bool,
}

#[derive(Default)]
pub(in crate::redis) struct Defeat {
    /// Until the first of the rivals' votes expires.
    pub time_left: Duration,
    /// If no rival was seen to have a majority, how long the oldest has stood.
    pub split_for: Option<Duration>,
}

impl<'a> VoteCount<'a> {
    /// `before` is the roster as the round began.
    pub fn election(&self, roster: &Roster, before: &Summary) -> Decision<VoteResult> {
        let majority = self.majority();
        let pending = self.pending();
        // A rival that had not met it may have had the vote of an earlier one.
        let is_known = |process: &NodeProcess| {
            let knew = |rival: &Rival, run_id| includes(&rival.young, run_id);
            self.rivals().all(|rival| process.run_id.as_deref().is_some_and(|id| knew(rival, id)))
        };
        let mature = self.voters().filter(|process| !process.is_young).count();
        let young =
            self.voters().filter(|process| roster.is_first(process) && is_known(process)).count();
        let first = self.first_processes(roster);
        let votes_given = |first| if first >= majority { mature + young } else { mature };

        if votes_given(first) >= majority {
            let token = self.next_token()?;
            let is_same = |vote: &Vote| matches!(vote, Vote::Granted(its) if *its == token);
            return Some(Ok(VoteResult::Won(Win {
                token,
                is_stored: self.count(is_same) >= majority,
                is_provisional: mature < majority && pending > 0,
                is_outdated: roster.summary.entries != before.entries
                    && (mature < majority || self.voters().any(|it| roster.has_restarted(it))),
            })));
        }
        let is_hopeless = votes_given(first + pending) + pending < majority;
        let has_rival = self.rivals().next().is_some();
        // While no majority can vote, a rival is most likely as doomed as this round.
        if has_rival && self.has_quorum(roster) && (is_hopeless || self.awaited() == 0) {
            return Some(Ok(VoteResult::Busy(self.defeat())));
        }
        (pending == 0 || self.is_outvoted()).then_some(Err(NoMajority))
    }

    /// Whether the hold stands. With `before`, only the nodes that had it at that time count.
    pub fn renewal(
        &self,
        round: &Progress,
        roster: &Roster,
        before: Option<&Progress>,
    ) -> Decision<bool> {
        // A round that is still under way may have the vote of the process before this one.
        let may_be_taken = |process: &NodeProcess| {
            process.has_just_started
                && (roster.has_restarted(process) || !roster.is_new_deployment())
        };
        let counts = |(node, vote): &(usize, &Option<_>)| {
            matches!(vote, Some(Ok(Ballot { vote: Vote::Renewed, process: Some(it) })) if !may_be_taken(it))
                && before.is_none_or(|before| before.nodes[*node].stage == HoldStage::Held)
        };
        let renewed = self.votes.iter().enumerate().filter(counts).count();
        if self.is_forced() || round.lost() >= self.blocking() || round.has_ended {
            return Some(Ok(false));
        }
        if renewed >= self.majority() {
            return Some(Ok(true));
        }
        let is_hopeless = renewed + self.pending() < self.majority();
        // Further replies may yet prove a loss, unless it was the outage that decided.
        (is_hopeless && (self.awaited() == 0 || self.is_outvoted())).then_some(Err(NoMajority))
    }

    pub fn release(&self, round: &Progress) -> Decision<Released> {
        if self.is_forced() {
            return Some(Ok(Released::Forced));
        }
        if round.lost() >= self.blocking() {
            return Some(Ok(Released::Absent));
        }
        let is_done = self.count(|vote| matches!(vote, Vote::Released)) >= self.majority();
        Some(self.conclude(is_done)?.map(|()| Released::Yes))
    }

    /// Whether the holder was there.
    pub fn eviction(&self) -> Decision<bool> {
        let is_done = self.count(|vote| matches!(vote, Vote::Forced)) >= self.majority();
        Some(self.conclude(is_done)?.map(|()| self.is_forced()))
    }

    /// Those who have a majority, or would with the nodes that did not answer. While no majority
    /// can vote, a round that may not have been decided yet is doomed, and is left out.
    pub fn holders(&self, roster: &Roster, longest_round: Duration) -> Decision<Vec<Holder>> {
        let unknown = self.votes.len() - self.answered();
        let mut views: Vec<&NodeHolder> = (self.replies())
            .filter_map(|vote| if let Vote::Holder(view) = vote { Some(&**view) } else { None })
            .collect();
        views.sort_by_key(|view| (&view.holder.id, view.revision));
        let mut groups: Vec<_> = views.chunk_by(|a, b| a.holder.id == b.holder.id).collect();
        groups.retain(|group| group.len() + unknown >= self.majority());
        let is_free = groups.is_empty();
        if !self.has_quorum(roster) {
            let has_won =
                |view: &&NodeHolder| view.is_renewed || view.holder.held_for > Some(longest_round);
            groups.retain(|group| group.iter().any(has_won));
        }
        let is_held = groups.iter().any(|group| group.len() >= self.majority());
        let concluded = self.conclude(is_free || is_held)?;
        Some(concluded.map(|()| groups.into_iter().filter_map(merge).collect()))
    }

    /// Whether this process's vote counts, where nobody else has the lock.
    pub fn can_vote(&self, process: &NodeProcess, roster: &Roster) -> bool {
        !process.is_young
            || (roster.is_first(process) && self.first_processes(roster) >= self.majority())
    }

    fn has_quorum(&self, roster: &Roster) -> bool {
        self.processes().filter(|it| self.can_vote(it, roster)).count() >= self.majority()
    }

    fn first_processes(&self, roster: &Roster) -> usize {
        self.processes().filter(|process| roster.is_first(process)).count()
    }

    /// Ends a call that needs a majority's replies: at once if `is_certain`, else with the last.
    fn conclude(&self, is_certain: bool) -> Decision<()> {
        if self.answered() >= self.majority() {
            return (is_certain || self.awaited() == 0).then_some(Ok(()));
        }
        self.is_outvoted().then_some(Err(NoMajority))
    }

    pub fn majority(&self) -> usize {
        self.votes.len() / 2 + 1
    }

    /// The fewest nodes that leave the rest short of a majority.
    fn blocking(&self) -> usize {
        self.votes.len().div_ceil(2)
    }

    pub fn pending(&self) -> usize {
        self.votes.iter().filter(|vote| vote.is_none()).count()
    }

    /// Above all that the nodes have stored. A majority of mature voters includes one that has the
    /// last holder's token, but after a restart only a busy node may have it.
    fn next_token(&self) -> Option<Token> {
        let has_young_voter = self.voters().any(|process| process.is_young);
        let tokens = self.replies().filter_map(|vote| match vote {
            Vote::Granted(token) => Some(*token),
            Vote::Busy(rival) if has_young_voter => Some(rival.token.plus(1)),
            _ => None,
        });
        tokens.max()
    }

    fn defeat(&self) -> Defeat {
        let votes_for = |id| self.rivals().filter(|rival| rival.id == id).count();
        let is_split = self.rivals().all(|rival| votes_for(&*rival.id) < self.majority());
        Defeat {
            time_left: self.rivals().map(|rival| rival.time_left).min().unwrap_or_default(),
            split_for: self.rivals().map(|rival| rival.held_for).max().filter(|_| is_split),
        }
    }

    fn ballots(&self) -> impl Iterator<Item = &'a Ballot> + use<'a> {
        self.votes.iter().flatten().flatten()
    }

    fn replies(&self) -> impl Iterator<Item = &'a Vote> + use<'a> {
        self.ballots().map(|ballot| &ballot.vote)
    }

    fn processes(&self) -> impl Iterator<Item = &'a NodeProcess> + use<'a> {
        self.ballots().filter_map(|ballot| ballot.process.as_ref())
    }

    /// The nodes that granted an acquire.
    fn voters(&self) -> impl Iterator<Item = &'a NodeProcess> + use<'a> {
        let grants = self.ballots().filter(|ballot| matches!(ballot.vote, Vote::Granted(_)));
        grants.filter_map(|ballot| ballot.process.as_ref())
    }

    fn rivals(&self) -> impl Iterator<Item = &'a Rival> + use<'a> {
        self.replies().filter_map(|vote| if let Vote::Busy(it) = vote { Some(it) } else { None })
    }

    fn count(&self, matches: impl Fn(&Vote) -> bool) -> usize {
        self.replies().filter(|vote| matches(vote)).count()
    }

    pub fn errors(&self) -> impl Iterator<Item = &'a Error> + use<'a> {
        self.votes.iter().flatten().filter_map(|vote| vote.as_ref().err())
    }

    pub fn answered(&self) -> usize {
        self.replies().count()
    }

    fn is_forced(&self) -> bool {
        self.replies().any(|vote| matches!(vote, Vote::Forced))
    }

    /// Whether so many nodes failed that no majority can answer.
    fn is_outvoted(&self) -> bool {
        self.answered() + self.pending() < self.majority()
    }

    /// The pending nodes that are worth waiting for once a majority has answered.
    fn awaited(&self) -> usize {
        let all = self.votes.iter().enumerate();
        all.filter(|(node, vote)| vote.is_none() && !(self.is_silent)(*node)).count()
    }
}

/// One holder from the nodes' views of it, which come with the newest last.
fn merge(group: &[&NodeHolder]) -> Option<Holder> {
    let holders = || group.iter().map(|view| &view.holder);
    let shared_by = |token| holders().filter(|holder| holder.token == token).count();
    Some(Holder {
        token: holders().map(|holder| holder.token).max_by_key(|token| shared_by(*token))?,
        held_for: holders().map(|holder| holder.held_for).max()?,
        time_left: holders().map(|holder| holder.time_left).min()?,
        ..group.last()?.holder.clone()
    })
}
