//! A subscription that starts on first use and ends with its owner.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use crate::{
    env::{Spawner, Task},
    transport::{self, Event, Topic, Topology},
    values::Settings,
};

pub(super) struct Subscription {
    topologies: Vec<Arc<Topology>>,
    pub ping: Duration,
    background: Spawner,
    /// Set once: to a task for each topology, or to none by a close that came first.
    tasks: OnceLock<Vec<Task>>,
}

impl Subscription {
    pub fn new(topologies: Vec<Arc<Topology>>, settings: &Settings, background: &Spawner) -> Self {
        let ping = 2 * settings.heartbeat().max(settings.response_timeout);
        Self { topologies, ping, background: background.clone(), tasks: OnceLock::new() }
    }

    /// Subscribes, unless that was done already. `receive` is called for as long as `owner` lives.
    pub fn open<T: Send + Sync + 'static>(
        &self,
        topic: impl Fn() -> Topic,
        owner: &Arc<T>,
        receive: fn(&T, Event<'_>),
    ) {
        let subscribe = |topology: &Arc<Topology>| {
            let owner = Arc::downgrade(owner);
            let on_event = move |event: Event<'_>| {
                if let Some(owner) = owner.upgrade() {
                    receive(&owner, event);
                }
            };
            let listening = transport::subscribe(topology.clone(), topic(), self.ping, on_event);
            Task(self.background.spawn(listening))
        };
        self.tasks.get_or_init(|| self.topologies.iter().map(subscribe).collect());
    }

    pub fn close(&self) {
        for Task(task) in self.tasks.get_or_init(Vec::new) {
            task.abort();
        }
    }
}
