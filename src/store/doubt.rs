//! Whether the server may grant a claim without the client hearing of it.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering},
};

/// Counts a claim's requests that may still take effect unseen.
#[derive(Clone, Default)]
pub(crate) struct Doubt(Arc<AtomicU32>);

/// One request that can grant. It is in doubt while it lives, and for good if it is dropped after
/// it was sent and before it was answered.
pub(crate) struct InFlight {
    doubt: Doubt,
    /// Whether some copy may have run, or may yet run.
    pub may_run: bool,
}

impl Doubt {
    pub fn request(&self) -> InFlight {
        self.0.fetch_add(1, Ordering::SeqCst);
        InFlight { doubt: self.clone(), may_run: false }
    }

    pub fn is_raised(&self) -> bool {
        self.0.load(Ordering::SeqCst) > 0
    }
}

impl InFlight {
    /// A further request of the same claim.
    pub fn another(&self) -> Self {
        self.doubt.request()
    }

    /// Whether another request of the claim is in doubt.
    pub fn follows_doubt(&self) -> bool {
        self.doubt.0.load(Ordering::SeqCst) > 1
    }

    /// The caller has the outcome.
    pub fn answered(mut self) {
        self.may_run = false;
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        if !self.may_run {
            self.doubt.0.fetch_sub(1, Ordering::SeqCst);
        }
    }
}
