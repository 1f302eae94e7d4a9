//! A login that can expire.

use std::time::Duration;

/// A user and its password or token, as a [provider](crate::ClientBuilder::credentials) gives them.
///
/// `Debug` does not show the secret.
#[derive(Clone, derive_more::Debug)]
pub struct Credentials {
    pub(crate) user: String,
    #[debug(skip)]
    pub(crate) secret: String,
    pub(crate) lifetime: Option<Duration>,
}

impl Credentials {
    /// Credentials that serve until a server refuses them. An empty `user` stands for the one in
    /// the URL, and if that has none, the secret is sent alone.
    pub fn new(user: impl Into<String>, secret: impl Into<String>) -> Self {
        Self { user: user.into(), secret: secret.into(), lifetime: None }
    }

    /// Says how much longer the secret is valid. The provider is asked again when 20% to 40% of that
    /// time has passed, so it may well give the same secret with less time left.
    #[must_use]
    pub fn expires_in(self, lifetime: Duration) -> Self {
        Self { lifetime: Some(lifetime), ..self }
    }
}
