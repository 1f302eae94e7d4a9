//! One round: start, torment, heal, check.

use std::{
    fs,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use redbaton_testkit::PATIENCE;
use tempfile::TempDir;

use crate::{
    cache,
    checker::{self, Verdict},
    crew::Crew,
    deployment::Deployment,
    history::{Event, Fault},
    nemesis,
    plan::Plan,
    workload::{is_kept_by_a_cache, is_marker},
};

pub struct Outcome {
    pub verdict: Verdict,
    pub faults: Vec<Fault>,
    /// The histories, faults and server logs. Deleted on drop.
    evidence: TempDir,
}

impl Outcome {
    pub fn keep_evidence(self) -> PathBuf {
        self.evidence.keep()
    }
}

pub fn run(plan: &Plan) -> Outcome {
    let evidence =
        TempDir::with_prefix("redbaton-torture-").expect("cannot make a temporary directory");
    let deployment = Deployment::start(plan.topology);
    if let Some(policy) = plan.cache {
        cache::set_policy(&deployment, policy);
    }
    let crew = Crew::start(plan, &deployment, evidence.path());
    let faults = nemesis::run(plan, &deployment, &crew);
    if let Some(policy) = plan.cache {
        cache::heal(&deployment, policy);
    }

    // The clients stay open until the keys have gone: closing would release whatever they had leaked.
    crew.order("finish");
    let litter = litter(&deployment, plan);
    crew.order("close");

    let mut events = crew.events();
    events.extend(litter);
    save(evidence.path(), &deployment, &faults);
    Outcome { verdict: checker::check(&events, &faults, plan.rules), faults, evidence }
}

/// Waits for every key to expire, but for the masters' markers.
fn litter(deployment: &Deployment, plan: &Plan) -> Option<Event> {
    let (start, masters) = (Instant::now(), deployment.masters());
    loop {
        let mut keys: Vec<_> = masters.iter().flat_map(|master| master.keys()).collect();
        keys.retain(|key| !is_marker(key.as_bytes()));
        keys.retain(|key| plan.cache.is_none() || !is_kept_by_a_cache(key.as_bytes()));
        if keys.is_empty() {
            return None;
        }
        if start.elapsed() > PATIENCE / 2 {
            return Some(Event::Anomaly(format!("keys are left over: {keys:?}")));
        }
        thread::sleep(Duration::from_millis(100));
    }
}

fn save(dir: &Path, deployment: &Deployment, faults: &[Fault]) {
    let line = |Fault { what, span, harm, exposure }: &Fault| {
        format!("{} {} {harm:?} {exposure:?} {what}\n", span.from, span.to)
    };
    fs::write(dir.join("faults"), faults.iter().map(line).collect::<String>())
        .expect("cannot save the faults");
    for server in deployment.servers() {
        fs::write(dir.join(format!("server-{}.log", server.port())), server.log())
            .expect("cannot save a log");
    }
}
