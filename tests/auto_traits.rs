//! Users rely on these bounds, so losing one must not compile.

// Half the default. Proving a future `Send` recurses through all that it awaits, and the other half
// belongs to the user's own code.
#![recursion_limit = "64"]

use std::{
    fmt::{Debug, Display},
    time::Duration,
};

use redbaton::*;

fn handle<T: Clone + Debug + Send + Sync + 'static>() {}
fn guard<T: Debug + Send + Sync + 'static>() {}
fn spawnable<T: Future + Send + 'static>(_: T) {}
fn sendable<T: Future + Send>(_: T) {}
fn text<T: Display + std::str::FromStr>() {}
fn token<T: Copy + Ord + Into<u64> + Into<i64>>() {}

const _: () = {
    _ = (handle::<Client>, handle::<Lock>, handle::<Mutex>, handle::<ReentrantLock>);
    _ = (handle::<FairLock>, handle::<ReadWriteLock>, handle::<MultiLock>, handle::<Semaphore>);
    _ = (handle::<Quorum>, handle::<RedLock>, handle::<SimpleLock>);
    _ = (
        handle::<Election>,
        handle::<Leader>,
        handle::<Once>,
        handle::<RateLimiter>,
        guard::<Leadership>,
    );
    _ = (handle::<CountDownLatch>, handle::<Condition>);
    _ = (handle::<Error>, handle::<Status>, handle::<Ticket>, handle::<Entry>, handle::<Finding>);
    _ = (guard::<Guard>, guard::<WriteGuard>, guard::<Permit>, guard::<Owner>);
    _ = (
        handle::<Config>,
        handle::<Loss>,
        handle::<NodeFailure>,
        guard::<UpgradableGuard>,
        guard::<Job>,
    );
    _ = (text::<Token>, text::<Ticket>, token::<Token>);

    _ = |client: &Client, quorum: &Quorum, listing: &mut Listing| {
        spawnable(Client::connect(""));
        spawnable(Quorum::connect([""]));
        sendable(client.diagnose());
        sendable(client.close());
        sendable(client.drain(Duration::ZERO));
        spawnable(client.draining());
        spawnable(Client::from_env());
        spawnable(Quorum::from_env());
        spawnable(client.read_write_lock("x").upgradable_read());
        sendable(quorum.close());
        sendable(listing.next());
    };

    _ = |client: &Client, lock: &Lock, owner: &mut Owner| {
        spawnable(client.mutex("x").lock());
        spawnable(client.fair_lock("x").try_lock());
        spawnable(client.read_write_lock("x").write());
        spawnable(client.semaphore("x", 2).acquire());
        sendable(client.reentrant_lock("x").lock(owner));
        sendable(lock.status());
        sendable(lock.force_unlock());
    };

    _ = |election: &Election, leadership: Leadership, once: &Once, limiter: &RateLimiter| {
        spawnable(election.campaign(""));
        sendable(election.run("", async |_| ()));
        sendable(election.leader());
        sendable(election.watch().next());
        sendable(leadership.proclaim(""));
        spawnable(leadership.resign());
        sendable(once.run(async { Ok::<(), ()>(()) }));
        spawnable(limiter.acquire());
        sendable(limiter.try_acquire());
    };

    _ = |guard: Guard, write: WriteGuard| {
        spawnable(guard.lost());
        sendable(guard.run(async {}));
        sendable(guard.execute::<()>(&Pipeline::new()));
        sendable(guard.extend(Duration::ZERO));
        sendable(guard.detach(Duration::ZERO));
        spawnable(guard.unlock());
        spawnable(write.downgrade());
    };

    _ = |semaphore: &Semaphore, latch: &CountDownLatch, condition: &Condition, guard: Guard| {
        sendable(semaphore.available());
        sendable(semaphore.set_permits(1));
        sendable(latch.try_set_count(1));
        sendable(latch.count_down());
        sendable(latch.count());
        spawnable(latch.wait());
        sendable(condition.notify_all());
        spawnable(condition.wait(guard));
    };
};
