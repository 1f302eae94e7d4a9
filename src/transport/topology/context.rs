//! What every kind of topology needs: tasks, hosts, and word of failures and moves.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::task::AbortHandle;
use tokio_util::sync::CancellationToken;

use super::dns;
use crate::{
    env::{self, Spawner, watch},
    transport::{
        address::Address,
        connection::{Host, Options, Role, SlotsCheck},
    },
};

/// An outage goes on if the next failure comes within this and the time that a silent server takes
/// to fail.
const OUTAGE_GAP: Duration = Duration::from_secs(1);

pub(super) struct Context {
    options: Arc<Options>,
    background: Spawner,
    stopped: CancellationToken,
    pub moves: watch::Sender<()>,
    outage: watch::Sender<Option<Outage>>,
}

/// A run of failures.
#[derive(Clone, Copy)]
struct Outage {
    first: Instant,
    last: Instant,
    /// When it is over, unless there is another failure.
    end: Instant,
}

impl Outage {
    fn goes_on(&self) -> bool {
        env::now() < self.end
    }
}

impl Context {
    pub fn new(options: &Options, background: &Spawner) -> Arc<Self> {
        Arc::new(Self {
            options: Arc::new(options.clone()),
            background: background.clone(),
            stopped: CancellationToken::new(),
            moves: watch::Sender::new(()),
            outage: watch::Sender::new(None),
        })
    }

    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) -> AbortHandle {
        let work = self.stopped.clone().run_until_cancelled_owned(work);
        self.background.spawn(async move { _ = work.await })
    }

    pub fn stop(&self) {
        self.stopped.cancel();
    }

    /// A host whose name is followed until it is retired.
    pub fn host(&self, address: &Address, role: Role) -> Arc<Host> {
        self.host_with(address, role, None, || {})
    }

    /// `on_stranded` is as for [`dns::follow`].
    pub fn host_with(
        &self,
        address: &Address,
        role: Role,
        check_slots: Option<SlotsCheck>,
        on_stranded: impl Fn() + Send + 'static,
    ) -> Arc<Host> {
        // A sentinel holds no lock, so its move is no reason to check any.
        let moves =
            if role == Role::Sentinel { watch::Sender::new(()) } else { self.moves.clone() };
        let options = self.options.clone();
        let host = Arc::new(Host::new(options, address.clone(), role, check_slots, moves));
        if host.reachable.is_name() {
            self.spawn(dns::follow(host.clone(), on_stranded));
        }
        host
    }

    pub fn note_failure(&self) {
        let now = env::now();
        let first = self.outage.borrow().filter(Outage::goes_on).map_or(now, |outage| outage.first);
        let end = now + self.options.patience + OUTAGE_GAP;
        self.outage.send_replace(Some(Outage { first, last: now, end }));
    }

    /// For how long a master has been failing, or zero if none has lately.
    pub fn outage(&self) -> Duration {
        let outage = self.outage.borrow().filter(Outage::goes_on);
        outage.map_or(Duration::ZERO, |outage| outage.last - outage.first)
    }

    /// Ends once a master has failed lately, and at once if that is so already.
    pub async fn in_outage(&self) {
        let mut outage = self.outage.subscribe();
        let _ = outage.wait_for(|outage| outage.is_some_and(|outage| outage.goes_on())).await;
    }
}
