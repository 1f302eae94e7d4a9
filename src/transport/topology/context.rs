//! What every kind of topology needs: tasks, hosts, and word of failures and moves.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::dns;
use crate::{
    env::{self, Instant, Spawner, watch},
    transport::{
        address::Address,
        connection::{ConnectOptions, Host, ServerRole, SlotsCheck},
    },
};

/// Failures that are less far apart than this are one outage.
const OUTAGE_GAP: Duration = Duration::from_secs(3);

pub(in crate::transport) struct Context {
    options: Arc<ConnectOptions>,
    background: Spawner,
    pub stopped: CancellationToken,
    /// Told when a Cluster's slot map should be read again at once.
    pub stale: Arc<Notify>,
    /// Told whenever some locks have come to be on another server, which may lack them.
    pub moves: watch::Sender<()>,
    outage: watch::Sender<Option<FailureRun>>,
}

/// A run of failures.
#[derive(Clone, Copy)]
struct FailureRun {
    first: Instant,
    last: Instant,
}

impl FailureRun {
    fn goes_on(&self) -> bool {
        env::since(self.last) < OUTAGE_GAP
    }
}

impl Context {
    pub fn new(options: &ConnectOptions, background: &Spawner) -> Arc<Self> {
        Arc::new(Self {
            options: Arc::new(options.clone()),
            background: background.clone(),
            stopped: CancellationToken::new(),
            stale: Arc::default(),
            moves: watch::Sender::new(()),
            outage: watch::Sender::new(None),
        })
    }

    /// Runs `work` on the client's own runtime, until the topology is closed.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        let work = self.stopped.clone().run_until_cancelled_owned(work);
        self.background.spawn(async move { _ = work.await });
    }

    /// A host whose name is followed until it is retired.
    pub fn host(
        &self,
        address: &Address,
        role: ServerRole,
        check_slots: Option<SlotsCheck>,
    ) -> Arc<Host> {
        // A sentinel holds no lock, so its move is no reason to check any.
        let moves =
            if role == ServerRole::Sentinel { watch::Sender::new(()) } else { self.moves.clone() };
        let options = self.options.clone();
        let host = Arc::new(Host::new(options, address.clone(), role, check_slots, moves));
        if host.reachable.is_name() {
            self.spawn(dns::follow(host.clone(), self.stale.clone()));
        }
        host
    }

    pub fn note_failure(&self) {
        let now = env::now();
        // A silent master takes a whole timeout to fail again. It has recovered only if it was reached.
        let has_recovered = self.options.has_connected.swap(false, Relaxed);
        let gap = OUTAGE_GAP + if has_recovered { Duration::ZERO } else { self.options.patience };
        let run = self.outage.borrow().filter(|run| now < run.last + gap);
        let first = run.map_or(now, |run| run.first);
        self.outage.send_replace(Some(FailureRun { first, last: now }));
    }

    /// For how long a master has been failing, or zero if none has lately.
    pub fn outage(&self) -> Duration {
        let outage = self.outage.borrow().filter(FailureRun::goes_on);
        outage.map_or(Duration::ZERO, |outage| outage.last - outage.first)
    }

    /// Ends once a master has failed lately, and at once if that is so already.
    pub async fn in_outage(&self) {
        let mut outage = self.outage.subscribe();
        let _ = outage.wait_for(|outage| outage.is_some_and(|outage| outage.goes_on())).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn failures_a_timeout_apart_are_one_outage_unless_the_master_was_reached() {
        let mut options = ConnectOptions::new(Default::default(), 0, false).unwrap();
        options.patience = Duration::from_secs(20);
        let context = Context::new(&options, &Spawner::current().unwrap());
        context.note_failure();
        for (has_connected, outage) in [(false, options.patience), (true, Duration::ZERO)] {
            env::sleep(options.patience).await;
            options.has_connected.store(has_connected, Relaxed);
            context.note_failure();
            assert_eq!(context.outage(), outage);
        }
    }
}
