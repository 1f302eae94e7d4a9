//! Why a command fails, in Redis's words.

use super::resp::{Bytes, Reply};

pub(super) type Result<T = Reply> = std::result::Result<T, Failure>;

#[derive(Clone, Debug)]
pub(super) enum Failure {
    /// Redis would give this error too.
    Error(String),
    /// Redis may have this command or option, but this server lacks it. No script can catch that.
    Unsupported(String),
}

impl Failure {
    pub fn syntax() -> Self {
        "ERR syntax error".into()
    }

    pub fn arity(command: &str) -> Self {
        format!("ERR wrong number of arguments for '{}' command", command.to_lowercase()).into()
    }

    pub fn unsupported(command: &str, option: &Bytes) -> Self {
        Self::Unsupported(format!("{command} {}", String::from_utf8_lossy(option)))
    }
}

impl<T: Into<String>> From<T> for Failure {
    fn from(text: T) -> Self {
        Self::Error(text.into())
    }
}

impl From<Failure> for Reply {
    fn from(failure: Failure) -> Self {
        Self::Error(match failure {
            Failure::Error(text) => text,
            Failure::Unsupported(what) => {
                // The client does without some commands, and would say nothing of this reply.
                tracing::error!(what, "the in-process server lacks a command that it was sent");
                format!("ERR the in-process server does not implement {what}")
            }
        })
    }
}

/// A state in which a server turns commands away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// `MISCONF`: it cannot save, and refuses writes and `PING`.
    Misconfigured,
    /// `OOM`: it refuses writes that can take memory.
    OutOfMemory,
    /// `NOREPLICAS`: it refuses writes.
    NoReplicas,
    /// `LOADING`: it refuses whatever needs its data.
    Loading,
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::from(match refusal {
            Refusal::Misconfigured => {
                "MISCONF Redis is configured to save RDB snapshots, but it's currently unable to \
                 persist to disk."
            }
            Refusal::OutOfMemory => "OOM command not allowed when used memory > 'maxmemory'.",
            Refusal::NoReplicas => "NOREPLICAS Not enough good replicas to write.",
            Refusal::Loading => "LOADING Redis is loading the dataset in memory",
        })
    }
}
