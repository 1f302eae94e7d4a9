//! One runtime's connections to the hosts of a topology.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::transport::connection::{Endpoint, Host};

/// `None` once closed.
pub(in crate::transport) struct Endpoints(Mutex<Option<Vec<Arc<Endpoint>>>>);

impl Endpoints {
    pub fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new(Some(Vec::new()))))
    }

    /// From now on, a connection lasts only as long as the call that uses it.
    pub fn close(&self) {
        let _open = self.0.lock().take();
    }

    pub fn to(&self, host: Arc<Host>) -> Arc<Endpoint> {
        let mut open = self.0.lock();
        // A call that began before the close can still follow a redirect.
        let Some(all) = &mut *open else { return Endpoint::new(host) };
        if let Some(endpoint) = all.iter().find(|endpoint| Arc::ptr_eq(&endpoint.host, &host)) {
            return endpoint.clone();
        }
        // Dropped after the lock, since closing a connection wakes those who wait on it.
        let _retired: Vec<_> = all.extract_if(.., |it| it.host.retired.is_cancelled()).collect();
        let endpoint = Endpoint::new(host);
        all.push(endpoint.clone());
        drop(open);
        endpoint
    }
}
