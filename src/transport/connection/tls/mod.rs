//! TLS over the connector's streams.
//!
//! # Invariants
//!
//! - **A server's certificate is always verified.** No setting turns that off, so `verifier.rs` instead
//!   accepts the two kinds that managed services present.
//! - **A `rediss` URL never gives plain text.** Without the feature, `Tls` has no value, so the URL is refused.
//! - **A key is in no error.** The PEM parser can quote its input, so its messages are left out.

#[cfg(feature = "tls")]
mod backend;
mod certificates;
#[cfg(not(feature = "tls"))]
mod disabled;
#[cfg(feature = "tls")]
mod verifier;

#[cfg(feature = "tls")]
pub(in crate::transport) use self::backend::Tls;
pub(crate) use self::certificates::{Certificates, ClientCertificate};
#[cfg(not(feature = "tls"))]
pub(in crate::transport) use self::disabled::Tls;
