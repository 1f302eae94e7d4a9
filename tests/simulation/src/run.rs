//! One seed's run: work under faults, then a last turn for every task, then a look for what was left behind.

use std::{
    cell::RefCell,
    panic,
    sync::{Arc, Once, atomic::Ordering::Relaxed},
    time::Duration,
};

use fastrand::Rng;
use parking_lot::Mutex;
use redbaton_torture::{
    history::Note,
    workload::{LATCH_TTL, is_marker},
};

use crate::{
    clock::{TICK, ms},
    environment::Shared,
    history::Recorder,
    host::Host,
    judge::{Outcome, judge},
    nemesis::{Nemesis, Scene},
    operator::OPERATOR_SEEDS,
    plan::Plan,
    world::{Command, World},
};

thread_local! {
    /// tokio catches the panics of tasks, the library's among them.
    static PANICS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

pub fn run(plan: &Plan) -> Outcome {
    simulate(plan, &mut None)
}

/// The commands that the first server ran.
pub fn run_and_capture(plan: &Plan) -> Vec<Command> {
    let mut capture = Some(Vec::new());
    simulate(plan, &mut capture);
    capture.unwrap_or_default()
}

fn simulate(plan: &Plan, capture: &mut Option<Vec<Command>>) -> Outcome {
    note_panics();
    let mut rng = Rng::with_seed(!plan.seed);
    let library_seed = rng.u64(..);
    let recorder = Recorder::default();
    let mut world = World::new(plan, rng.fork());
    // This is the generator that the library draws from. A new world has drawn from it too.
    fastrand::seed(library_seed);
    world.capture = capture.take();
    world.set_eviction_policy(plan, false);
    let shared = Arc::new(Shared::new(plan.clone(), recorder.clone()));
    let mut scene = Scene::new(Arc::new(Mutex::new(world)), shared.clone(), rng.fork());
    let mut nemesis = Nemesis::new(plan, rng.fork());

    let mut now = Duration::ZERO;
    while now < plan.duration || !nemesis.has_healed(now) {
        nemesis.act(&mut scene, now);
        now = step(&mut scene, TICK);
    }

    recorder.record(None, Note::Remark("every fault has healed".into()));
    scene.world.lock().set_eviction_policy(plan, true);
    shared.is_finishing.store(true, Relaxed);
    let has_finished = |scene: &Scene| scene.hosts.iter().all(Host::has_finished);
    if !run_until(&mut scene, TICK, 2 * plan.grace(), has_finished) {
        recorder.anomaly("a task made no progress after the faults healed".into());
    }
    check_litter(&mut scene, plan, &recorder);

    scene.world.lock().take_gaps().into_iter().for_each(|gap| recorder.gap(gap));
    let commands = scene.world.lock().commands;
    *capture = scene.world.lock().capture.take();
    drop(scene);
    PANICS.take().into_iter().for_each(|panic| recorder.anomaly(panic));
    judge(plan, recorder.take(), commands)
}

/// With every guard gone and the clients still open, every key but the markers must expire and the calls must stop.
/// Closing then ends every connection.
fn check_litter(scene: &mut Scene, plan: &Plan, recorder: &Recorder) {
    // Nothing is timed any more.
    const STRIDE: Duration = ms(10);
    let limit =
        (plan.longest_claim().max(LATCH_TTL) + 2 * plan.retention + ms(1_000)).mul_f64(1.01);
    let limit = limit + plan.sweep_delay().unwrap_or_default();
    let is_tidy = |scene: &Scene| {
        // Those seeds store what is meant to outlast the run.
        OPERATOR_SEEDS.contains(&plan.seed)
            || scene.world.lock().keys().iter().all(|key| is_marker(key) || plan.may_leave(key))
    };
    if !run_until(scene, STRIDE, limit, is_tidy) {
        let keys = scene.world.lock().keys();
        let keys: Vec<_> = keys.iter().map(|key| String::from_utf8_lossy(key)).collect();
        recorder.anomaly(format!("keys were left after {limit:?}: {keys:?}"));
    }
    let is_quiet = |scene: &Scene| {
        let world = scene.world.lock();
        world.now - world.last_script > ms(1_500) || plan.sweep_delay().is_some()
    };
    if !run_until(scene, STRIDE, limit, is_quiet) {
        recorder.anomaly(format!("idle clients still called scripts after {limit:?}"));
    }
    scene.hosts.iter_mut().for_each(Host::close);
    let is_closed = |scene: &Scene| {
        scene.hosts.iter().all(|host| scene.world.lock().open_links(host.id).is_empty())
    };
    if !run_until(scene, STRIDE, ms(5_000), is_closed) {
        recorder.anomaly("a closed client kept a connection".into());
    }
}

fn run_until(
    scene: &mut Scene,
    stride: Duration,
    limit: Duration,
    is_done: impl Fn(&Scene) -> bool,
) -> bool {
    let end = scene.world.lock().now + limit;
    while !is_done(scene) {
        if step(scene, stride) > end {
            return false;
        }
    }
    true
}

/// Runs the clients at the present time and then the world for `stride`, and gives the new time.
fn step(scene: &mut Scene, stride: Duration) -> Duration {
    let now = scene.world.lock().now;
    scene.hosts.iter_mut().for_each(|host| host.run(now));
    scene.world.lock().run_until(now + stride);
    for anomaly in scene.world.lock().anomalies.drain(..) {
        scene.shared.recorder.anomaly(anomaly);
    }
    for pause in scene.world.lock().losses.pauses.drain(..) {
        scene.shared.recorder.pause(pause);
    }
    scene.shared.recorder.set_time(now + stride);
    now + stride
}

fn note_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            report(panic);
            PANICS.with_borrow_mut(|panics| panics.push(panic.to_string()));
        }));
    });
    PANICS.take();
}
