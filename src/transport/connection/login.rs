//! A user and password, and what it means when a server refuses them.

use redis::Cmd;

use crate::{
    Error, ErrorKind,
    transport::{
        address::Address,
        fault::unavailable,
        replies::{code, reply_error},
    },
    values::input::unquote,
};

#[derive(Clone, Default, PartialEq)]
pub(in crate::transport) struct Login {
    pub user: Option<String>,
    pub password: Option<String>,
}

impl Login {
    /// A user without a password must still log in, or it would act as `default`.
    pub(super) fn command(&self) -> Option<Cmd> {
        let mut auth = redis::cmd("AUTH");
        auth.arg(&self.user).arg(self.password.as_deref().unwrap_or_default());
        (self.user.is_some() || self.password.is_some()).then_some(auth)
    }

    /// The error for the reply `text` to [`command`](Self::command). It never holds the password.
    pub(super) fn refused(&self, address: &Address, text: &str) -> Error {
        let lowercase = text.to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| lowercase.contains(phrase));
        if says(&["unknown command", "unsupported command"]) {
            // Such a reply echoes the command's arguments.
            return denied(address, "it lacks AUTH", "ERR unknown command");
        }
        // Some other server may echo them too, perhaps cut short. Redis's own texts are constant,
        // and to blank a password that happens to be in one would reveal it.
        let start: String = self.password.iter().flat_map(|all| all.chars().take(8)).collect();
        let may_echo = !start.is_empty() && text.contains(&start) && code(text) != "WRONGPASS";
        let shown =
            if may_echo { "an error, not shown since it may hold the password" } else { text };
        if says(&["without any password", "no password is set"]) {
            let reply = "ERR AUTH called without any password";
            denied(address, &self.with_advice("it has no password, but one was given"), reply)
        } else if reply_error(address, text).kind() == ErrorKind::Denied
            || says(&["wrong number of arguments", "invalid password"])
        {
            denied(address, &self.with_advice("wrong user or password"), shown)
        } else {
            // Such as a managed service that cannot reach its identity provider.
            unavailable(address, format_args!("it answered AUTH with {shown}")).passing()
        }
    }

    /// Adds what may have been meant. A password is always sent as it stands, since it may be right.
    fn with_advice(&self, why: &str) -> String {
        let password = self.password.as_deref().unwrap_or_default();
        let mut why = why.to_owned();
        if unquote(password) != password || password.contains('\n') {
            why += "; the password has spaces or quotes around it, or a second line";
        }
        if self.user.is_none() {
            why += "; to log in as a user, write user:password@host, or user:@host if the password \
                    is given apart";
        }
        why
    }
}

pub(super) fn denied(address: &Address, why: &str, reply: &str) -> Error {
    Error::new(ErrorKind::Denied, format!("{address} denied access: {why} ({reply})"))
}
