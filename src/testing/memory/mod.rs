//! The in-process server, which stands behind the connector. `testing` is its public side.

mod clock;
pub(crate) mod instance;
pub(crate) mod node;
pub(crate) mod route;
