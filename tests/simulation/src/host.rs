//! One client's process. It has a tokio runtime of its own, whose paused clock is its monotonic clock: to pause the
//! process is to leave the runtime alone, and to crash it is to drop the runtime.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use fastrand::Rng;
use redbaton::{Quorum, testing::unstable};
use redbaton_torture::workload::{Kind, Process, Service, Task};
use tokio::{
    runtime::{Builder, Runtime},
    task::JoinHandle,
    time::{Instant, advance, sleep},
};

use crate::{
    clock::{EPOCH, Rate, TICK, WallClock, ms},
    environment::{Machine, Shared},
    plan::{Plan, Regime},
    world::{self, ClientId, SharedWorld},
};

pub struct Host {
    pub id: ClientId,
    pub wall_clock: WallClock,
    process: Arc<Process>,
    machine: Arc<Machine>,
    shared: Arc<Shared>,
    paused_until: Duration,
    tasks: Vec<JoinHandle<()>>,
    world: SharedWorld,
    runtime: Runtime,
}

impl Host {
    pub fn start(id: ClientId, world: &SharedWorld, shared: &Arc<Shared>, rng: &mut Rng) -> Self {
        let runtime = Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .expect("no I/O is needed");
        let handle = runtime.handle().clone();
        let _entered = handle.enter();
        let (born, rate) = (world.lock().now, Rate::draw(rng, shared.plan.clocks_drift));
        let wall_clock = WallClock { origin: EPOCH, rate };
        unstable::simulate(wall_clock.read(born));
        unstable::simulate_suspend(Duration::ZERO);
        let plan = &shared.plan;
        let machine = Arc::new(Machine::new(id, world.clone(), shared.clone(), rate));
        let mut settings = plan.settings();
        if shared.deployed.get().is_some() {
            settings.permits = settings.least_permits;
        }
        let mut host = Self {
            id,
            wall_clock,
            process: Process::new(connect(id, world, plan), settings, machine.clone()),
            machine,
            shared: shared.clone(),
            paused_until: born,
            tasks: Vec::new(),
            world: world.clone(),
            runtime,
        };
        for kind in plan.kinds.iter().flat_map(|kind| std::iter::repeat_n(*kind, plan.tasks)) {
            host.spawn(host.task(kind, rng.fork()).run());
        }
        host
    }

    pub fn task(&self, kind: Kind, mut rng: Rng) -> Task {
        let Shared { plan, board, .. } = &*self.shared;
        let who = format!("c{}.{}", self.id, self.tasks.len());
        Task::new(who, kind, rng.usize(..plan.names), plan.habits(), &self.process, board, rng)
    }

    /// Runs all that the process has to do at this time.
    pub fn run(&mut self, now: Duration) {
        if now < self.paused_until {
            return;
        }
        unstable::simulate(self.wall_clock.read(now));
        unstable::simulate_suspend(self.machine.suspended());
        let reading = self.machine.clock_at(now);
        self.runtime.block_on(async {
            // A slow clock now and then shows the same millisecond twice, and a fast one skips one.
            let Some(gap) = reading.checked_duration_since(Instant::now()) else { return };
            if !gap.is_zero() {
                advance(gap).await;
            }
            // A paused clock moves on only once no task has anything left to do.
            sleep(TICK).await;
        });
    }

    pub fn pause(&mut self, until: Duration) {
        self.paused_until = self.paused_until.max(until);
        self.machine.pauses.fetch_add(1, Relaxed);
    }

    /// A pause that is under way ends first.
    pub fn suspend(&mut self, now: Duration, until: Duration) {
        self.machine.stop_clock(until.saturating_sub(now.max(self.paused_until)));
        self.pause(until);
    }

    pub fn close(&mut self) {
        let process = self.process.clone();
        // It fails during an outage.
        self.spawn(async move { _ = process.close().await });
    }

    pub fn drain(&mut self) {
        let process = self.process.clone();
        self.spawn(async move { _ = process.drain().await });
    }

    pub fn spawn(&mut self, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.push(self.runtime.spawn(work));
    }

    pub fn has_finished(&self) -> bool {
        self.tasks.iter().all(JoinHandle::is_finished)
    }
}

impl Drop for Host {
    /// Nothing that the destructors in its runtime do may be heard or seen.
    fn drop(&mut self) {
        self.machine.is_dead.store(true, Relaxed);
        let mut world = self.world.lock();
        for link in world.open_links(self.id) {
            world.close_at_client(link);
        }
    }
}

pub fn connect(id: ClientId, world: &SharedWorld, plan: &Plan) -> Service {
    let urls = world.lock().urls();
    let mut clients = urls.iter().map(|url| {
        let world = world.clone();
        let mut builder =
            unstable::builder(url, move |address| world::connect(&world, id, address))
                .lease(plan.lease)
                .waiter_timeout(plan.waiter_timeout)
                .retention(plan.retention)
                .response_timeout(plan.response_timeout)
                .outage_limit(plan.outage_limit);
        if plan.regime == Regime::Acked {
            builder = builder.replicas(plan.topology.replicas() as u32, ms(50));
        }
        builder.connect_lazy().expect("the settings are valid")
    });
    if plan.topology.is_quorum() {
        Service::Quorum(
            Quorum::builder().max_lease(plan.lease).build(clients).expect("the settings are valid"),
        )
    } else {
        Service::Client(clients.next().expect("there is a URL"))
    }
}
