//! The bounds of one search, and the search.

use std::{
    collections::{HashSet, VecDeque},
    hash::BuildHasher,
};

use foldhash::quality::FixedState;

use crate::{server::Mode, world::World};

/// What can be left out: the protocol's rules, and then the exclusions of the cases that are left.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    PauseWithoutMarker,
    DisconnectedReplicas,
    ConfirmedPause,
    FreshProof,
    ReclaimMargin,
    SameGeneration,
    SemaphoreRemovesNobody,
    Epoch,
    InheritedPause,
    RestartPause,
    RememberedMarker,
    CarriedMarker,
    ClockStepPause,
    SameProcess,
    CacheMargin,
    ReaderRemovesNobody,
    OffersWithdrawn,
    OfferNotReplicated,
    NewClaim,
    NoResumeOverSize,
    NoStrangerFirst,
    NoUncountedReplica,
    NoCopiedLoss,
    NoLossUnderConnection,
    NoMoveOfLostHold,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Deployment {
    Single,
    Sentinel,
    Dns,
    Cluster,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The replica becomes a master too.
    Promote,
    /// The authority names the other master.
    Name,
    /// Both at once.
    Failover,
    /// The master that is not named becomes a replica.
    Rejoin,
    /// The next restart loads this snapshot. Without one it starts empty.
    Save,
    Restart,
    RestartReplica,
    Flush,
    /// Forward, past every deadline.
    StepClock,
    /// The other shard has only just started.
    AddShard,
    MoveLock,
    MoveMarker,
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    Acquire(Mode),
    /// A hand-off, which the server makes whether or not it is paused.
    Offer(Mode),
    /// A hand-off that is used with no round trip.
    UseOffer(Mode),
    LoseReply(Mode),
    AskAgain,
    Upgrade,
    Downgrade,
    Detach,
    Resume,
    Renew(usize),
    Release,
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Tick,
    Replicate,
    NextFault,
    Check { client: u8, node: u8, is_acknowledged: bool },
    Act(u8, Action),
}

#[derive(Clone, Copy, Debug)]
pub struct Scenario<'a> {
    pub deployment: Deployment,
    /// The search starts after these.
    pub opening: &'a [Step],
    /// They come in this order, at any moments.
    pub faults: &'a [Fault],
    pub actions: &'a [Action],
    /// How many calls the clients make in all. Time and replication have no bound.
    pub calls: u8,
    pub without: Option<Rule>,
}

impl Scenario<'_> {
    pub fn keeps(&self, rule: Rule) -> bool {
        self.without != Some(rule)
    }

    pub fn is_cluster(&self) -> bool {
        self.deployment == Deployment::Cluster
    }

    /// A marker's age multiplies the states, so it is kept only where it could matter.
    pub fn times_youth(&self) -> bool {
        use Fault::{AddShard, Flush, Restart, RestartReplica};
        self.faults.iter().any(|fault| matches!(fault, Restart | RestartReplica | Flush | AddShard))
    }

    /// For how long a name may still lead to the old master.
    pub fn cache(&self) -> u8 {
        if self.deployment == Deployment::Dns { 2 } else { 0 }
    }

    fn calls(&self) -> Vec<Step> {
        let mut calls = Vec::new();
        for client in 0..2 {
            for node in 0..if self.is_cluster() { 3 } else { 2 } {
                let check = |is_acknowledged| Step::Check { client, node, is_acknowledged };
                calls.extend([check(false), check(true)]);
            }
            calls.extend(self.actions.iter().map(|action| Step::Act(client, *action)));
        }
        calls
    }

    /// Gives the number of states, or a history with two holders or a needless long pause.
    pub fn explore(&self) -> Result<usize, Vec<Step>> {
        let mut world = World::new(self);
        for step in self.opening {
            world.apply(*step, self).expect("the opening can be played");
        }
        let mut search = Search::default();
        search.seen.insert(fingerprint(&world));
        search.queue.push_back(Node { world, edge: None });
        let calls = self.calls();
        // Each round adds one call, so a state is first met with the most calls left.
        for round in 0..=self.calls {
            let mut reached = Vec::new();
            while let Some(node) = search.queue.pop_front() {
                search.expand(&node, &[Step::Tick, Step::Replicate, Step::NextFault], self)?;
                reached.push(node);
            }
            for node in reached.iter().filter(|_| round < self.calls) {
                search.expand(node, &calls, self)?;
            }
        }
        Ok(search.seen.len())
    }
}

struct Node {
    world: World,
    edge: Option<usize>,
}

struct Edge {
    previous: Option<usize>,
    step: Step,
}

#[derive(Default)]
struct Search {
    seen: HashSet<u64>,
    edges: Vec<Edge>,
    queue: VecDeque<Node>,
}

impl Search {
    fn expand(
        &mut self,
        from: &Node,
        steps: &[Step],
        scenario: &Scenario,
    ) -> Result<(), Vec<Step>> {
        for &step in steps {
            let mut world = from.world.clone();
            if world.apply(step, scenario).is_none() || !self.seen.insert(fingerprint(&world)) {
                continue;
            }
            let edge = Some(self.edges.len());
            self.edges.push(Edge { previous: from.edge, step });
            if world.has_two_holders() || world.has_needless_pause(scenario) {
                let path = std::iter::successors(edge, |index| self.edges[*index].previous);
                let mut history: Vec<_> = path.map(|index| self.edges[index].step).collect();
                history.reverse();
                return Err(history);
            }
            self.queue.push_back(Node { world, edge });
        }
        Ok(())
    }
}

fn fingerprint(world: &World) -> u64 {
    FixedState::default().hash_one(world)
}
