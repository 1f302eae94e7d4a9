//! One runtime's connections to the hosts of a topology.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::transport::connection::{Endpoint, Host};

#[derive(Default)]
pub(in crate::transport) struct Endpoints(Mutex<State>);

#[derive(Default)]
struct State {
    all: Vec<Arc<Endpoint>>,
    is_closed: bool,
}

impl Endpoints {
    /// From now on, a connection lasts only as long as the call that uses it.
    pub fn close(&self) {
        let closed = State { all: Vec::new(), is_closed: true };
        let _open = std::mem::replace(&mut *self.0.lock(), closed);
    }

    pub fn to(&self, host: Arc<Host>) -> Arc<Endpoint> {
        let mut state = self.0.lock();
        // A call that began before the close can still follow a redirect.
        if state.is_closed {
            return Endpoint::new(host);
        }
        let all = &mut state.all;
        if let Some(endpoint) = all.iter().find(|endpoint| Arc::ptr_eq(&endpoint.host, &host)) {
            return endpoint.clone();
        }
        let _retired: Vec<_> = all.extract_if(.., |endpoint| endpoint.host.is_retired()).collect();
        let endpoint = Endpoint::new(host);
        all.push(endpoint.clone());
        drop(state);
        endpoint
    }
}
