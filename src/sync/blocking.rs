//! The blocking form of every call.

use crate::{engine, values::Result};

/// Makes any call of this crate from code that is not async: a plain thread, `spawn_blocking` or
/// `block_in_place`. It needs no runtime.
///
/// ```
/// # fn main() -> redbaton::Result<()> {
/// # let server = redbaton_testkit::Server::start();
/// # let client = redbaton::Client::connect_blocking(server.url())?;
/// use redbaton::block_on;
///
/// let latch = client.count_down_latch("import");
/// block_on(latch.try_set_count(1))?;
/// block_on(latch.count_down())?;
/// block_on(latch.wait())
/// # }
/// ```
///
/// # Errors
///
/// The call's own, and [`InvalidInput`](crate::ErrorKind::InvalidInput) in async code, where it would
/// stall other tasks.
pub fn block_on<T>(call: impl IntoFuture<Output = Result<T>>) -> Result<T> {
    engine::block_on("block_on", call.into_future())
}
