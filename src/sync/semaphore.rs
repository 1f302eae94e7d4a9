//! The counting semaphore.

use std::time::Duration;

use super::{guard::Guard, lock::Lock, named_record::NamedRecord, request::Request};
use crate::{
    engine::{Hold, LockSet, NamedLock},
    redis::{
        reply::{Done, Unfinished, reply},
        script::script,
    },
    values::{ClaimId, Error, Mode, Result, check_permits},
};

script! {
    struct CountFree { permits: u32 }
    runs "semaphore/available" on Record -> FreePermits;
}

script! {
    struct Resize { id: ClaimId, permits: u32, pinned: bool, memory: Duration }
    runs "semaphore/resize" on BothKeys -> Done;
}

reply! {
    struct FreePermits = "available" { count: u32 }

    /// Some of the holders that it counted may have expired.
    fn if_unfinished(&self) -> Unfinished {
        Unfinished::Repeat
    }
}

/// A limit on how many may enter at once. From [`Client::semaphore`](crate::Client::semaphore).
///
/// Permits are leased and renewed like a lock, so a crash returns them. They are granted in order of
/// arrival: a large request is not starved, and makes smaller ones behind it wait. As a [`Lock`]
/// it takes one permit.
///
/// # The size
///
/// The server has the size, up to 1,000,000,000. The first handle to use a name gives its own, and
/// other handles work with that one for as long as handles of that size go on using the semaphore.
/// So a deploy changes the size soon after the last old process has gone: a lower size applies after
/// the [`retention`](crate::ClientBuilder::retention), and a greater one within a lease. To change the
/// size at once and for good, call [`set_permits`](Self::set_permits).
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> redbaton::Result<()> {
/// # let server = redbaton_testkit::Server::start();
/// # let client = redbaton::Client::connect(server.url()).await?;
/// let permit = client.semaphore("exports", 4).acquire().await?;
/// permit.unlock().await
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Semaphore {
    /// One permit.
    lock: Lock,
    template: NamedLock,
    record: NamedRecord,
    permits: u32,
}

/// Permits that are held. It derefs to [`Guard`].
#[derive(Debug, derive_more::Deref, derive_more::Into)]
#[must_use = "dropping a permit returns it"]
pub struct Permit(Guard);

impl Semaphore {
    pub(crate) fn new(lock: NamedLock, record: NamedRecord, permits: u32) -> Self {
        let template = NamedLock { mode: Mode::Permits(1), ..lock };
        Self { lock: Lock::new(template.clone()), template, record, permits }
    }

    /// Waits for one permit. [`Request`] has the options, the errors and what cancelling does.
    pub fn acquire(&self) -> Request<'static, Permit> {
        self.acquire_many(1)
    }

    /// Waits for `permits` permits, and takes them together.
    ///
    /// Asking for none, or for more than the server's size, is
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) and holds nobody up. So is a wait for more
    /// than the size has shrunk to, once it reaches the head of the queue.
    pub fn acquire_many(&self, permits: u32) -> Request<'static, Permit> {
        Request::waiting(Ok(self.locks(permits)))
    }

    /// Takes one permit if it is free and nobody waits, and gives `None` otherwise.
    pub fn try_acquire(&self) -> Request<'static, Option<Permit>> {
        self.try_acquire_many(1)
    }

    /// Takes `permits` permits if they are free and nobody waits, and gives `None` otherwise.
    pub fn try_acquire_many(&self, permits: u32) -> Request<'static, Option<Permit>> {
        Request::trying(Ok(self.locks(permits)))
    }

    /// How many permits nobody holds. The cost does not depend on the number of holders.
    ///
    /// # Errors
    ///
    /// As for [`status`](Self::status).
    pub async fn available(&self) -> Result<u32> {
        check_permits(self.permits)?;
        Ok(self.record.call(CountFree { permits: self.permits }).await?.count)
    }

    /// Changes the size on the server. Waiters that now fit enter at once. After shrinking, the
    /// present holders keep their permits, and nobody enters until there is room. A size of 0 pauses
    /// the work: requests wait until it grows again.
    ///
    /// The size lasts while the semaphore is idle, so its key stays until
    /// [`reset_permits`](Self::reset_permits).
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a size out of range, and otherwise as for
    /// [`status`](Self::status).
    pub async fn set_permits(&self, permits: u32) -> Result<()> {
        check_permits(permits.max(1))?;
        self.record.call_durably(Resize { pinned: true, ..self.resize(permits) }).await.map(drop)
    }

    /// Undoes [`set_permits`](Self::set_permits): the size becomes this handle's own, and is
    /// forgotten when the semaphore is idle.
    pub async fn reset_permits(&self) -> Result<()> {
        check_permits(self.permits)?;
        self.record.call_durably(self.resize(self.permits)).await.map(drop)
    }

    fn resize(&self, permits: u32) -> Resize {
        let server = &self.record.server;
        let memory = server.settings.repeat_window();
        Resize { id: server.client.next_id(), permits, pinned: false, memory }
    }

    fn locks(&self, permits: u32) -> LockSet {
        LockSet::One(NamedLock { mode: Mode::Permits(permits), ..self.template.clone() })
    }
}

impl Permit {
    /// How many permits this is.
    pub fn count(&self) -> u32 {
        let count = |hold: &Hold| if let Mode::Permits(count) = hold.mode { count } else { 0 };
        self.0.0.as_slice().iter().map(count).sum()
    }

    /// Gives back some of the permits, and keeps the rest. Waiters that now fit enter.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) unless at least one is left, and
    /// [`Lost`](crate::ErrorKind::Lost) if the hold had ended.
    ///
    /// # Cancel safety
    ///
    /// They count as given back from the first poll. If the future is dropped or gives
    /// [`Unavailable`](crate::ErrorKind::Unavailable), the server is told in the background.
    pub async fn release_many(&mut self, permits: u32) -> Result<()> {
        let count = self.count();
        if permits >= count {
            let message = format!("cannot give back {permits} of {count} permits: unlock the last");
            return Err(Error::invalid(message));
        }
        for hold in self.0.0.as_mut_slice() {
            hold.downgrade(Mode::Permits(count - permits)).await.map_err(Error::after_work)?;
        }
        Ok(())
    }
}

inspection!(Semaphore);
into_lock!(Semaphore);
guard_wrapper!(Permit);
