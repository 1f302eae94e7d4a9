//! Every public call that is about one name, as a table.

use std::time::Duration;

use futures::{FutureExt, TryFutureExt, future::LocalBoxFuture};
use redbaton::{Client, Pipeline, Result};

const HOUR: Duration = Duration::from_secs(3600);

/// A call that has yet to be polled.
pub type Prepared = LocalBoxFuture<'static, Result<()>>;

pub struct Call {
    pub text: &'static str,
    pub takes_timeout: bool,
    /// Takes whatever guard the call needs. A call that waits is given the timeout.
    pub prepare: fn(Client, String, Duration) -> LocalBoxFuture<'static, Result<Prepared>>,
}

macro_rules! calls {
    (|$client:ident, $name:ident, $timeout:ident| $($([$($setup:tt)*])? { $call:expr })*) => {
        vec![$(Call {
            text: stringify!($call),
            takes_timeout: stringify!($call).contains("timeout"),
            prepare: |$client, $name, $timeout| {
                let _ = $timeout;
                Box::pin(async move {
                    $($($setup)*)?
                    Ok(async move { $call.await }.map_ok(drop).boxed_local())
                })
            },
        }),*]
    };
}

pub fn calls() -> Vec<Call> {
    calls! { |client, name, timeout|
        { client.mutex(name).lock().timeout(timeout) }
        { client.fair_lock(name).try_lock() }
        { client.read_write_lock(name).read().timeout(timeout) }
        { client.multi_lock([name]).lock().timeout(timeout) }
        { client.simple_lock(name).lock().timeout(timeout) }
        { client.mutex(name).lock().timeout(timeout).run(async |_| ()) }
        { client.mutex(name).status() }
        { client.mutex(name).force_unlock() }
        { client.semaphore(name, 2).acquire().timeout(timeout) }
        { client.semaphore(name, 2).available() }
        { client.semaphore(name, 2).set_permits(3) }
        { client.semaphore(name, 2).reset_permits() }
        { client.count_down_latch(name).count() }
        { client.count_down_latch(name).try_set_count(1) }
        { client.count_down_latch(name).delete() }
        { client.mutex(name).condition("changed").notify_all() }
        { client.election(name).campaign("a").timeout(timeout) }
        { client.election(name).leader() }
        { client.election(name).watch().next().map(|change| change.unwrap()) }
        { client.once(name).run(async { Ok::<(), ()>(()) }) }
        { client.once(name).key("v1").wait_up_to(timeout).begin() }
        { client.once(name).reset() }
        { client.once(name).key("v1").reset() }
        { client.rate_limiter(name, 1, HOUR).reset() }
        { client.rate_limiter(name, 1, HOUR).burst(1).acquire().timeout(timeout) }
        { client.rate_limiter(name, 1, HOUR).acquire().timeout(timeout) }
        { client.rate_limiter(name, 1, HOUR).try_acquire() }
        { client.rate_limiter(name, 1, HOUR).available() }
        { client.describe(name) }
        { client.prefixes_of(name) }

        [let latch = client.count_down_latch(name); latch.try_set_count(1).await?;]
        { latch.count_down() }
        [let latch = client.count_down_latch(name); latch.try_set_count(0).await?;]
        { latch.wait().timeout(timeout) }
        [let lock = client.mutex(name); let guard = lock.lock().await?;]
        { lock.condition("changed").wait(guard).timeout(timeout) }
        [let guard = client.mutex(name).lock().await?;]
        { guard.extend(HOUR) }
        [let guard = client.mutex(&name).lock().await?; let key = client.tagged_key(name, "n");]
        { guard.execute::<()>(Pipeline::new().incr(key, 1)) }
        [let guard = client.mutex(name).lock().await?;]
        { guard.detach(HOUR) }
        [let guard = client.mutex(name).lock().await?;]
        { guard.unlock() }
        [let ticket = client.mutex(name).lock().await?.detach(HOUR).await?;]
        { client.resume(&ticket).timeout(timeout) }
        [let guard = client.read_write_lock(name).write().await?;]
        { guard.downgrade() }
        [let guard = client.read_write_lock(name).upgradable_read().await?;]
        { guard.upgrade().timeout(timeout) }
        [let mut permit = client.semaphore(name, 2).acquire_many(2).await?;]
        { permit.release_many(1) }
        [let leadership = client.election(name).campaign("a").await?;]
        { leadership.proclaim("b") }
        [let leadership = client.election(name).campaign("a").await?;]
        { leadership.resign() }
    }
}
