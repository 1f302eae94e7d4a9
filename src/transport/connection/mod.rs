//! Connections to one server: opening them, and exchanging requests on them.
//!
//! A [`Host`] is a server as the whole client knows it. An [`Endpoint`] is one runtime's connections to
//! it, and a `Link` is one of those.
//!
//! # Invariants
//!
//! - **No request goes to a stream before its handshake.** `Host::connect` is the only source of streams.
//!   It logs in and checks the server's role each time, since an address can come to lead elsewhere.
//! - **All connections to a host use one address of its name.** Otherwise the client could renew on one
//!   server what it took on another. If that address refuses, is a replica or takes 250 ms, the others are
//!   tried, and a change closes every connection to the old one.
//! - **A connection that has failed or timed out gets no new request,** which would only queue behind the
//!   stuck one. Calls in flight keep it until their own deadlines.
//! - **`WAIT` has its connection to itself,** since it blocks that and counts only the writes made there.
//! - **A password is in no error or log.** A refusal of `AUTH` is shown only if it cannot echo one.
//!
//! # Credentials from a provider
//!
//! | When | The client |
//! |---|---|
//! | It makes a connection | Uses the last credentials while they are valid. If they have no expiry and are over a second old, it also asks again |
//! | 20% to 40% of their time has passed | Asks again |
//! | A server refuses them | Asks again, and tries the answer at once |
//! | The answer has changed | Sends `AUTH` on each open connection, and replaces each subscription. Holds and waits carry on |
//! | The server does not know the new secret yet | Keeps the old login on open connections, warns, and tries again |
//! | The provider does not know the new secret yet | Gives `Denied`, which a wait rides out like an outage if a login has worked before |
//! | The provider fails, panics or hangs | Warns, and uses the last credentials until they expire. New connections then give `Unavailable`, with the provider's error as the `source()` |

mod address_map;
mod endpoint;
mod host;
mod link;
mod login;
mod options;
mod pool;
mod provider;
mod rotation;
mod tls;

pub(crate) use self::{
    address_map::AddressMap,
    provider::Provider,
    tls::{Certificates, ClientCertificate},
};
pub(super) use self::{
    endpoint::Endpoint,
    host::{Host, ServerKind, SlotsCheck},
    link::LinkRequest,
    login::Login,
    options::{ConnectOptions, ServerRole},
    rotation::Rotation,
    tls::Tls,
};
