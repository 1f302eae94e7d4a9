//! What a check of the deployment found.

use std::fmt;

use fieldwork::Fieldwork;

/// The result of one check on one server. From [`Client::diagnose`](crate::Client::diagnose).
#[derive(Clone, Debug, Fieldwork)]
#[fieldwork(get(doc_template = "{}"))]
pub struct Finding {
    /// The address of the master that was checked.
    pub(crate) server: String,
    #[field(skip)]
    pub(crate) check: &'static str,
    #[field(delegate, skip)]
    pub(crate) verdict: Verdict,
}

#[derive(Clone, Debug, Fieldwork)]
#[fieldwork(get(doc_template = "{}"), delegatable)]
pub(crate) struct Verdict {
    /// How much it matters.
    #[field(copy)]
    pub severity: Severity,
    /// What was found. It is for people, and its wording may change.
    pub found: String,
    /// What to change, unless the severity is [`Ok`](Severity::Ok).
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
    /// `version`, `eviction`, `replicas`, `persistence`, `failover`, `acl`, `clock`, `latency`,
    /// `lock` or `hand-off`, or `connection` for a master that did not answer, or
    /// [`quorum`](crate::QuorumHealth::finding). More may be added.
    // A derived one would promise `'static`.
    pub fn check(&self) -> &str {
        self.check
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
