//! Strikes with the plan's faults at random, and ends each of them in time.

mod clients;
mod servers;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fastrand::Rng;
use redbaton_torture::{
    clock::Span,
    history::{Exposure, Fault, Harm},
};

use crate::{
    clock::{TICK, ms, up_to},
    environment::Shared,
    history::time,
    host::Host,
    plan::{FIRST_BRIEF_SEED, FIRST_RECOVERY_SEED, FaultKind, Plan, pick},
    world::{ClientId, NodeId, SharedWorld, World},
};

/// What faults act on.
pub struct Scene {
    pub world: SharedWorld,
    pub hosts: Vec<Host>,
    pub shared: Arc<Shared>,
    started: ClientId,
    rng: Rng,
}

impl Scene {
    pub fn new(world: SharedWorld, shared: Arc<Shared>, rng: Rng) -> Self {
        let mut scene = Self { world, hosts: Vec::new(), shared, started: 0, rng };
        (0..scene.shared.plan.clients).for_each(|_| scene.start_host());
        scene
    }

    fn start_host(&mut self) {
        self.started += 1;
        self.hosts.push(Host::start(self.started, &self.world, &self.shared, &mut self.rng));
    }
}

type Step = Box<dyn FnOnce(&mut Scene)>;

pub struct Nemesis {
    plan: Plan,
    rng: Rng,
    now: Duration,
    next_strike: Duration,
    /// When the last fault ends.
    healed: Duration,
    cut_off_until: Duration,
    /// The later steps of faults.
    agenda: BTreeMap<Duration, Vec<Step>>,
    servers: servers::Notes,
}

/// A fault that has begun.
struct Strike {
    what: String,
    until: Duration,
    harm: Harm,
}

impl Strike {
    fn harmless(what: String, until: Duration) -> Option<Self> {
        Some(Self { what, until, harm: Harm::Nothing })
    }
}

impl Nemesis {
    pub fn new(plan: &Plan, mut rng: Rng) -> Self {
        let calm = if plan.faults.contains(&FaultKind::Reboot) {
            // Time for the clients to meet every node.
            ms(100)
        } else if plan.seed >= FIRST_BRIEF_SEED && plan.faults.contains(&FaultKind::RestartEmpty) {
            // Time for the first holds to be trusted for their whole lease.
            ms(600)
        } else {
            Duration::ZERO
        };
        Self {
            plan: plan.clone(),
            // Some strike before any client has met a server.
            next_strike: calm + up_to(&mut rng, plan.fault_gap) * u32::from(rng.bool()),
            rng,
            now: Duration::ZERO,
            healed: Duration::ZERO,
            cut_off_until: Duration::ZERO,
            agenda: BTreeMap::new(),
            servers: servers::Notes::default(),
        }
    }

    pub fn has_healed(&self, now: Duration) -> bool {
        self.agenda.is_empty() && self.healed < now
    }

    pub fn act(&mut self, scene: &mut Scene, now: Duration) {
        self.now = now;
        while let Some(steps) = self.agenda.first_entry().filter(|steps| *steps.key() <= now) {
            steps.remove().into_iter().for_each(|step| step(scene));
        }
        if now < self.next_strike || now >= self.plan.duration || self.plan.faults.is_empty() {
            return;
        }
        // In a burst, one change of master meets the pause of the last.
        let length = if self.plan.longest_fault < ms(100) { 48 } else { 8 };
        let is_burst = self.plan.seed >= FIRST_RECOVERY_SEED && self.rng.u8(..length) > 0;
        let gap = if is_burst { self.plan.longest_fault / 4 } else { self.plan.fault_gap };
        self.next_strike = now + ms(self.rng.u64(..2 * gap.as_millis() as u64));
        let kind = pick(&mut self.rng, &self.plan.faults);
        if let Some(Strike { what, until, harm }) = self.strike(kind, scene) {
            self.healed = self.healed.max(until);
            let span = Span { from: time(now), to: time(until + TICK) };
            let exposure = match harm >= Harm::Holds {
                true if kind.is_failover() => Exposure::Reservations,
                // No pause follows these. The world finds the gaps that the others leave.
                true if kind == FaultKind::ForceUnlock || self.plan.topology.is_quorum() => {
                    Exposure::Grants(Span {
                        from: span.from,
                        to: span.to + self.plan.longest_claim(),
                    })
                }
                _ => Exposure::Nothing,
            };
            scene.shared.recorder.fault(kind, Fault { what, span, harm, exposure });
        }
    }

    /// `None` if this fault cannot strike now.
    fn strike(&mut self, kind: FaultKind, scene: &mut Scene) -> Option<Strike> {
        use FaultKind::*;
        let until = self.later(self.now);
        match kind {
            Partition => self.partition(scene, until),
            CutOff => self.cut_off(scene),
            Reset | LateRequests | LostReplies => self.spoil_connections(kind, scene, until),
            CrashClient => self.crash_client(scene, until),
            SuspendClient | PauseClient | CloseClient | DrainClient => {
                self.stop_client(kind, scene, until)
            }
            LowerPermits => self.deploy(scene, until),
            Misroute => self.misroute(scene, until),
            StepClientClock => self.step_client_clock(scene),
            ForceUnlock => self.force_unlock(scene),
            StepServerClockBack => self.step_clock_back(&mut scene.world.lock()),
            StepServerClockForward => self.step_clock_forward(&mut scene.world.lock()),
            YearAhead => self.set_clock_a_year_ahead(&mut scene.world.lock(), until),
            RefuseWrites => self.refuse_writes(&mut scene.world.lock(), until),
            FlushScripts => self.flush_scripts(&mut scene.world.lock()),
            RefuseWritesForGood => self.refuse_writes_for_good(&mut scene.world.lock()),
            StaleSentinel => self.isolate_sentinel(&mut scene.world.lock(), until),
            Reboot => self.reboot(&mut scene.world.lock(), until),
            Restart | RestartEmpty => self.restart(kind, &mut scene.world.lock(), until),
            RestartFromSnapshot => self.restart_from_snapshot(&mut scene.world.lock(), until),
            FlushAll => self.flush_all(&mut scene.world.lock()),
            Failover | SplitBrain | FailBack => self.fail_over(kind, scene, until),
            FillCache => {
                let evicted = scene.world.lock().fill_caches(&mut self.rng);
                Strike::harmless(format!("evicting {evicted} keys"), self.now)
            }
            MigrateSlot => self.migrate_slot(&mut scene.world.lock(), until),
        }
    }

    /// A time up to the longest fault after `time`. Long faults do the most, so half are drawn evenly.
    fn later(&mut self, time: Duration) -> Duration {
        let most = self.plan.longest_fault;
        time + if self.rng.bool() {
            up_to(&mut self.rng, most)
        } else {
            ms(self.rng.u64(1..=most.as_millis() as u64))
        }
    }

    /// All nodes, or some of them.
    fn some_nodes(&mut self, world: &World) -> Vec<NodeId> {
        let count =
            if self.rng.bool() { world.nodes.len() } else { self.rng.usize(1..=world.nodes.len()) };
        self.rng.choose_multiple(0..world.nodes.len(), count)
    }

    fn at(&mut self, time: Duration, step: impl FnOnce(&mut Scene) + 'static) {
        self.agenda.entry(time).or_default().push(Box::new(step));
    }

    fn change_world_at(&mut self, time: Duration, step: impl FnOnce(&mut World) + 'static) {
        self.at(time, |scene| step(&mut scene.world.lock()));
    }
}
