//! What a check of the deployment found.

use std::fmt;

/// The result of one check on one server. From [`Client::diagnose`](crate::Client::diagnose).
#[derive(Clone, Debug)]
pub struct Finding {
    pub(crate) server: String,
    pub(crate) check: &'static str,
    pub(crate) verdict: Verdict,
}

#[derive(Clone, Debug)]
pub(crate) struct Verdict {
    pub severity: Severity,
    pub found: String,
    pub advice: Option<String>,
}

/// How much a [`Finding`] matters, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Severity {
    /// There is nothing to change.
    Ok,
    /// The server would not say, as when an ACL denies `INFO`.
    Unknown,
    /// Locks work, but are slow, are paused, or can lose something to a restart or a failover.
    Warning,
    /// Locks fail, or can be lost in normal running.
    Problem,
}

impl Finding {
    /// The address of the master that was checked.
    pub fn server(&self) -> &str {
        &self.server
    }

    /// `version`, `eviction`, `replicas`, `persistence`, `failover`, `acl`, `clock`, `latency`,
    /// `lock` or `hand-off`, or `connection` for a master that did not answer, or
    /// [`quorum`](crate::QuorumHealth::finding). More may be added.
    pub fn check(&self) -> &str {
        self.check
    }

    /// How much it matters.
    pub fn severity(&self) -> Severity {
        self.verdict.severity
    }

    /// What was found. It is for people, and its wording may change.
    pub fn found(&self) -> &str {
        &self.verdict.found
    }

    /// What to change, unless the severity is [`Ok`](Severity::Ok).
    pub fn advice(&self) -> Option<&str> {
        self.verdict.advice.as_deref()
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Ok => "ok",
            Self::Unknown => "unknown",
            Self::Warning => "warning",
            Self::Problem => "problem",
        })
    }
}
