//! Settings, a request's options, and the limits that both are checked against.

use std::{ops::RangeInclusive, sync::Arc, time::Duration};

use fieldwork::Fieldwork;

use super::{
    error::{Error, Result},
    status::Mode,
};

const MAX_NAME_BYTES: usize = 1024;
const MAX_LABEL_BYTES: usize = 256;
const MAX_VALUE_BYTES: usize = 1024;
const MAX_PERMITS: u32 = 1_000_000_000;
const LONGEST: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// The range of a lease, and of any other time that must outlast a round trip.
pub(crate) const LEASES: RangeInclusive<Duration> = Duration::from_millis(100)..=LONGEST;
/// The range of any other time that is not a wait.
pub(crate) const SPANS: RangeInclusive<Duration> = Duration::from_millis(1)..=LONGEST;

/// The most holds that one grant passes through locally. `lua/lock/lib/record.lua` reserves as many tokens.
pub(crate) const RUN_HOLDS: u32 = 256;

/// Rounds up, so that the server never gives less than was asked.
pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_secs() * 1000 + u64::from(duration.subsec_nanos().div_ceil(1_000_000))
}

pub(crate) fn check_duration(
    what: &str,
    value: Duration,
    range: &RangeInclusive<Duration>,
) -> Result<()> {
    if range.contains(&value) {
        return Ok(());
    }
    Err(Error::invalid(format!("{what} of {value:?} is outside {:?} to 30 days", range.start())))
}

pub(crate) fn check_length(what: &str, text: &str, most: usize) -> Result<()> {
    if text.len() <= most {
        return Ok(());
    }
    let start: String = text.chars().take(32).collect();
    Err(Error::invalid(format!(
        "{what} {start:?}… has {} bytes, over the limit of {most}",
        text.len()
    )))
}

#[inline]
pub(crate) fn check_name(name: &str) -> Result<()> {
    match name.len() {
        0 => Err(Error::invalid("the name \"\" is empty")),
        1..=MAX_NAME_BYTES => Ok(()),
        _ => check_length("the name", name, MAX_NAME_BYTES),
    }
}

pub(crate) fn check_permits(permits: u32) -> Result<()> {
    if (1..=MAX_PERMITS).contains(&permits) {
        return Ok(());
    }
    Err(Error::invalid(format!("{permits} permits is outside 1 to {MAX_PERMITS}")))
}

/// A client's settings. A field that is not skipped is also a method of
/// [`ClientBuilder`](crate::ClientBuilder), with the same documentation.
#[derive(Clone, Debug, Fieldwork)]
#[fieldwork(with(template = "{}", doc_template = "{}"), delegatable)]
pub(crate) struct Settings {
    #[field(skip)]
    pub prefix: String,
    /// The [`lease`](crate::Request::lease) of a request that sets none: 30 s unless set.
    pub lease: Duration,
    /// How long this client's waiters keep their places without a heartbeat, and so how long they
    /// hold up a queue if it dies: 5 s unless set. Heartbeats are a fifth of this apart.
    /// 100 ms to 30 days.
    pub waiter_timeout: Duration,
    /// How long an idle lock's key stays: 10 s unless set. That is how far the server's clock may
    /// step back, and how late a request may arrive, without harm. 100 ms to 30 days.
    pub retention: Duration,
    #[field(skip)]
    pub outage_limit: Duration,
    /// A limit that the user did not set never cuts a timeout short.
    #[field(skip)]
    pub is_outage_limit_set: bool,
    /// Whether locks are kept through a failover, a restart or the loss of the server's data: on unless
    /// set. A master that may have forgotten locks is then [paused](crate::Pause) while their holders put
    /// them back.
    ///
    /// Without it, each of those events can give two holders for up to a lease. Turn it off for a
    /// service that never loses a write, or where the store checks every fencing token.
    pub failover_protection: bool,
    /// Whether to lock on a server that can evict any key: off unless set. That is one with a
    /// `maxmemory` and an `allkeys-*` policy, where a lock, a latch or a rate limiter's permit is otherwise
    /// refused. With it, a full server can give two holders, or run a job again.
    ///
    /// Under a `volatile-*` policy locks are kept with no setting.
    pub allow_eviction: bool,
    /// How long one attempt may take, connecting included: 1 s unless set. It must exceed a few
    /// round trips. A call that does not wait for a lock, such as `unlock`, keeps trying for about
    /// twice this. 1 ms to 30 days.
    pub response_timeout: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            prefix: "redbaton".into(),
            lease: Duration::from_secs(30),
            waiter_timeout: Duration::from_secs(5),
            retention: Duration::from_secs(10),
            outage_limit: Duration::from_secs(10),
            is_outage_limit_set: false,
            failover_protection: true,
            allow_eviction: false,
            response_timeout: Duration::from_secs(1),
        }
    }
}

impl Settings {
    pub fn check(&self) -> Result<()> {
        check_length("the prefix", &self.prefix, MAX_LABEL_BYTES)?;
        if self.prefix.is_empty() || self.prefix.contains(['{', '}']) {
            return Err(Error::invalid(format!(
                "the prefix {:?} must not be empty or contain braces, which choose a cluster slot",
                self.prefix
            )));
        }
        check_duration("lease", self.lease, &LEASES)?;
        check_duration("waiter_timeout", self.waiter_timeout, &LEASES)?;
        check_duration("retention", self.retention, &LEASES)?;
        check_duration("response_timeout", self.response_timeout, &SPANS)
    }

    /// How long the server remembers a request that is not a claim: longer than it is re-sent for.
    pub fn repeat_window(&self) -> Duration {
        self.retention.max(3 * self.response_timeout + Duration::from_secs(1))
    }

    pub fn heartbeat(&self) -> Duration {
        self.waiter_timeout / 5
    }
}

/// What a caller set on a [`SimpleLock`](crate::SimpleLock), unchecked.
#[derive(Clone, Debug)]
pub(crate) struct SimpleOptions {
    pub retry_interval: Duration,
    pub value: Option<Arc<str>>,
}

impl Default for SimpleOptions {
    fn default() -> Self {
        Self { retry_interval: Duration::from_millis(30), value: None }
    }
}

impl SimpleOptions {
    pub fn check(&self) -> Result<()> {
        check_duration("retry_interval", self.retry_interval, &SPANS)?;
        match self.value.as_deref() {
            Some("") => Err(Error::invalid("the value \"\" is empty")),
            value => check_length("the value", value.unwrap_or_default(), MAX_VALUE_BYTES),
        }
    }
}

/// What a caller set on a request, unchecked.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub timeout: Option<Duration>,
    pub lease: Option<Duration>,
    pub fixed_lease: Option<Duration>,
    pub max_hold: Option<Duration>,
    pub min_hold: Option<Duration>,
    pub label: Option<Arc<str>>,
}

/// The checked terms of one hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Terms {
    pub mode: Mode,
    pub lease: Duration,
    pub renewal: Renewal,
    pub max_hold: Option<Duration>,
    pub min_hold: Option<Duration>,
    pub label: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Renewal {
    Automatic,
    Manual,
}

impl Options {
    pub fn sets_no_terms(&self) -> bool {
        matches!(
            self,
            Self {
                timeout: _,
                lease: None,
                fixed_lease: None,
                max_hold: None,
                min_hold: None,
                label: None
            }
        )
    }

    pub fn terms(&self, mode: Mode, default_lease: Duration) -> Result<Terms> {
        let (what, lease, renewal) = match (self.lease, self.fixed_lease) {
            (Some(_), Some(_)) => return Err(Error::invalid("set lease or fixed_lease, not both")),
            (None, Some(fixed)) => ("fixed_lease", fixed, Renewal::Manual),
            (lease, None) => ("lease", lease.unwrap_or(default_lease), Renewal::Automatic),
        };
        check_duration(what, lease, &LEASES)?;
        if let Some(max_hold) = self.max_hold {
            check_duration("max_hold", max_hold, &SPANS)?;
        }
        if let Some(min_hold) = self.min_hold {
            check_duration("min_hold", min_hold, &SPANS)?;
        }
        if let (Some(min), Some(max)) = (self.min_hold, self.max_hold)
            && min > max
        {
            return Err(Error::invalid(format!("min_hold of {min:?} exceeds max_hold of {max:?}")));
        }
        if let Some(label) = &self.label {
            check_length("the label", label, MAX_LABEL_BYTES)?;
        }
        if let Mode::Permits(permits) = mode {
            check_permits(permits)?;
        }
        let Self { max_hold, min_hold, .. } = *self;
        Ok(Terms { mode, lease, renewal, max_hold, min_hold, label: self.label.clone() })
    }
}

impl From<&Terms> for Options {
    fn from(terms: &Terms) -> Self {
        Self {
            timeout: None,
            lease: Some(terms.lease).filter(|_| terms.renewal == Renewal::Automatic),
            fixed_lease: Some(terms.lease).filter(|_| terms.renewal == Renewal::Manual),
            max_hold: terms.max_hold,
            min_hold: terms.min_hold,
            label: terms.label.clone(),
        }
    }
}

impl Terms {
    /// Those of an exclusive request with no options.
    pub fn usual(lease: Duration) -> Self {
        let mode = Mode::Exclusive;
        let renewal = Renewal::Automatic;
        Self { mode, lease, renewal, max_hold: None, min_hold: None, label: None }
    }

    /// Whether nothing in these terms depends on when the hold began, so that it can start from
    /// a grant that was made some time ago.
    pub fn is_plain(&self) -> bool {
        self.renewal == Renewal::Automatic && self.max_hold.is_none() && self.min_hold.is_none()
    }
}
