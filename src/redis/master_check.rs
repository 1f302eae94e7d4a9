//! One check of a master: the script, and what proves that it was still the master.

use std::time::Duration;

use futures::FutureExt;

use super::{
    argument::Encoded,
    clock::ClockReading,
    reply::{FromReply, Words, conflict, malformed, reply},
    script::{Arguments, ScriptCall, script},
};
use crate::{
    env::{self, Instant},
    store::TRUST,
    transport::{
        Call, CheckedLinks, ConnectionId, Endorsement, Fault, Node, Replicas, ShardAddress,
        Transport,
    },
    values::{Error, ErrorKind, PauseCause, Result, Settings, millis},
};

/// How long a name may go on leading to the old master, through the caches on the way.
pub(super) const DNS_CACHE: Duration = Duration::from_secs(5);
/// How old a proof may be when a grant is accepted on it.
pub(super) const FRESH: Duration = Duration::from_secs(1);
/// A replica that takes longer is not waited for. Its offset shows later what it has.
const REPLICA_WAIT: Duration = Duration::from_millis(200);
/// Enough, even for a master that has one slot of 16,384.
const MOST_MARKERS: u32 = 500_000;
/// A check is repeated for a redirect, an endorsement, a clock step or a new replica.
const MOST_ROUNDS: usize = 8;

script! {
    struct CheckMaster<'a> {
        lease: Duration,
        trust: Duration,
        cache: Option<Duration>,
        epoch: u64,
        node: &'a str,
        named: bool,
        confirmed: bool,
        stepped: bool,
        last: String,
    }
    runs "failover/check" on Record -> Marker;
}

reply! {
    /// What a check has left in the marker, and what it saw of the replicas. Times are the server's.
    pub(super) struct Marker = "checked" {
        created: u64,
        /// It changes with every sign of loss.
        generation: u64,
        run_id: String,
        written: Duration,
        serial: u64,
        paused_until: Duration,
        cause: PauseCause,
        /// How many the master should have, connected or not.
        replicas: u32,
        offset: u64,
        /// `None` if a replica is missing.
        least_offset: Option<u64>,
    }
}

/// A check that has shown its server to have been the master when it was sent.
pub(super) struct Proof {
    pub key: String,
    pub marker: Marker,
    pub clock: ClockReading,
    pub links: CheckedLinks,
    /// The replicas have all that the master confirmed before then.
    pub replicated_at: Option<Instant>,
    pub lacks_replica: bool,
}

/// What a client remembers of one shard between checks.
pub(super) struct Checker {
    settings: Settings,
    shard: ShardAddress,
    last: Option<LastCheck>,
    /// The last that was more than none, and when it was asked for.
    endorsement: Option<(Endorsement, Instant)>,
    is_wait_refused: bool,
    has_failed: bool,
    /// A check that `WAIT` did not acknowledge, until the replicas' offsets pass it.
    unacknowledged: Option<Unacknowledged>,
}

struct LastCheck {
    key: String,
    marker: Marker,
    clock: ClockReading,
}

struct Unacknowledged {
    generation: u64,
    offset: u64,
    sent: Instant,
}

/// The script's reply, and how it came.
struct Answered {
    /// `None` if it is a new master, which must first be confirmed.
    marker: Option<Marker>,
    sent: Instant,
    acknowledged: Option<u32>,
    links: CheckedLinks,
}

/// The markers that `node` could have, in the order in which every client tries them.
pub(super) fn marker_keys<'a>(
    prefix: &'a str,
    transport: &'a Transport,
    node: &'a Node,
) -> impl Iterator<Item = String> + 'a {
    let is_cluster = transport.topology().target.is_cluster();
    let key = move |number| match is_cluster {
        true => format!("{prefix}:master:{{{number}}}"),
        false => format!("{prefix}:master"),
    };
    (0..MOST_MARKERS).map(key).filter(|key| transport.serves(node, key.as_bytes()))
}

impl Checker {
    pub fn new(settings: Settings, shard: ShardAddress) -> Self {
        Self {
            settings,
            shard,
            last: None,
            endorsement: None,
            is_wait_refused: false,
            has_failed: false,
            unacknowledged: None,
        }
    }

    /// It must run on the client's own runtime, whose connections it uses.
    pub async fn check(&mut self, transport: &Transport) -> Result<Proof> {
        let topology = transport.topology();
        let prefix = self.settings.prefix.clone();
        let deadline = env::now() + self.settings.response_timeout;
        let node = transport.master_of(&self.shard, deadline).await?;
        let refusal = |why| {
            Error::new(ErrorKind::Unavailable, format!("{node} of {} {why}", topology.target))
        };
        let mut keys = marker_keys(&prefix, transport, &node);
        let mut key = transport.has_slots(&node).then(|| keys.next()).flatten();
        let mut stepped = false;
        // An earlier check's confirmation may have been of another master.
        if let Some((endorsement, _)) = &mut self.endorsement {
            *endorsement = Endorsement::Named.min(*endorsement);
        }
        for _ in 0..MOST_ROUNDS {
            let Some(at) = &key else { return Err(refusal("has no slot that stays")) };
            let epoch = topology.epoch();
            let Some(answer) = self.send(transport, &node, at, epoch, stepped).boxed().await?
            else {
                key = transport.has_slots(&node).then(|| keys.next()).flatten();
                continue;
            };
            let Some(marker) = answer.marker else {
                if self.endorse(transport, &node, at, Endorsement::Confirmed).await {
                    continue;
                }
                return Err(refusal(
                    "is a new master, which most sentinels or nodes do not name yet",
                ));
            };
            let clock =
                ClockReading { time: marker.written, sent: answer.sent, received: env::now() };
            // The last check stays as it was, since the script compares the step with it.
            if !stepped && self.has_stepped(&marker, clock) {
                stepped = true;
                continue;
            }
            self.last = Some(LastCheck { key: at.clone(), marker: marker.clone(), clock });
            // It was not known that there are replicas to wait for.
            if answer.acknowledged.is_none() && self.replicas_to_await().is_some() {
                continue;
            }

            let replicated_at = self.replicated_at(&marker, answer.sent, answer.acknowledged);
            // A replica that acknowledges has not been promoted. Otherwise only the authority knows.
            if replicated_at < Some(answer.sent) {
                if !self.endorse(transport, &node, at, Endorsement::Named).await {
                    return Err(refusal(
                        "may have been replaced: a replica is missing or silent, and it is not named as the master",
                    ));
                }
                // The same process may have been replaced, and made the master again.
                if topology.epoch() != epoch {
                    continue;
                }
            }
            let lacks_replica = marker.replicas > 0 && marker.least_offset.is_none();
            return Ok(Proof {
                key: at.clone(),
                marker,
                clock,
                links: answer.links,
                replicated_at,
                lacks_replica,
            });
        }
        Err(refusal("keeps changing"))
    }

    /// Gives `None` if the marker's slot has left the node, or is leaving it.
    async fn send(
        &mut self,
        transport: &Transport,
        node: &Node,
        key: &str,
        epoch: u64,
        stepped: bool,
    ) -> Result<Option<Answered>> {
        let timeout = self.settings.response_timeout;
        let id = transport.id_of(node, env::now() + timeout).await?;
        let endorsement = match self.endorsement {
            Some((endorsement, asked)) if env::since(asked) < FRESH.max(timeout) => endorsement,
            _ => Endorsement::None,
        };
        let script = CheckMaster {
            lease: self.settings.lease,
            trust: TRUST,
            cache: transport.topology().is_behind_name().then_some(DNS_CACHE),
            epoch,
            node: id.as_deref().unwrap_or("-"),
            named: endorsement >= Endorsement::Named,
            confirmed: endorsement == Endorsement::Confirmed,
            stepped,
            last: self.last.as_ref().map(|last| last.describe(key)).unwrap_or_default(),
        };
        // It needs nothing of the header.
        let encoded = Encoded::lone("0 0 - ", &script.alone());
        let args = Vec::from_iter(encoded.iter());
        let script = &CheckMaster::procedure().script;
        let keys = [key.as_bytes()];
        let call = Call::new(script, &keys, &args);

        let opened_before = ConnectionId::next();
        let sent = env::now();
        let mut replicas = self.replicas_to_await();
        // Holds that the replicas lack cannot wait long for a connection that has died unnoticed.
        let is_urgent = replicas.is_some() && !self.has_failed;
        let patience = if is_urgent { timeout.min(FRESH) } else { timeout };
        let mut outcome =
            transport.eval_on(node, call, replicas, sent + patience + REPLICA_WAIT).await;
        self.has_failed = outcome.is_err();
        // The server may refuse `WAIT`, or the further connection that it takes.
        if let (Some(_), Err(fault)) = (replicas, &outcome)
            && (!fault.error.is_outage() || fault.error.is_refusal())
        {
            let is_final = !fault.error.is_outage();
            replicas = None;
            outcome = transport.eval_on(node, call, None, env::now() + timeout).await;
            self.is_wait_refused = is_final && outcome.is_ok();
        }
        if let Err(Fault { error, .. }) = &outcome
            && error.kind() == ErrorKind::Denied
            && !error.is_outage()
        {
            // If the login is good, the ACL may cover the locks and not this key.
            transport.connect(env::now() + timeout).await?;
            let message = format!("{error} (in a script on the master's marker, {key})");
            return Err(error.clone().restated(ErrorKind::Denied, message));
        }
        let Some(response) = outcome? else { return Ok(None) };
        let line = response.reply.as_sequence().and_then(<[_]>::first);
        let line = line.ok_or_else(|| malformed(&response.reply))?;
        let marker = match Words::of(line)?.word() {
            "conflict" => return Err(conflict(key, "")),
            "unconfirmed" => None,
            _ => Some(Marker::from_reply(line)?),
        };
        let newest = response.links.newest.max(opened_before);
        let tried_wait = replicas.is_some() || self.replicas_to_await().is_some();
        Ok(Some(Answered {
            marker,
            sent,
            acknowledged: tried_wait.then_some(response.acknowledged),
            links: CheckedLinks { newest, ..response.links },
        }))
    }

    /// There is no use in waiting for a replica that is not connected.
    fn replicas_to_await(&self) -> Option<Replicas> {
        let marker = &self.last.as_ref()?.marker;
        let is_worthwhile = marker.replicas > 0 && marker.least_offset.is_some();
        (is_worthwhile && !self.is_wait_refused)
            .then_some(Replicas { count: marker.replicas, timeout: REPLICA_WAIT })
    }

    fn has_stepped(&self, marker: &Marker, clock: ClockReading) -> bool {
        let last = self.last.as_ref().filter(|last| last.marker.run_id == marker.run_id);
        last.and_then(|last| clock.step_since(last.clock)).is_some_and(|seconds| seconds > 0.0)
    }

    async fn endorse(
        &mut self,
        transport: &Transport,
        node: &Node,
        key: &str,
        wanted: Endorsement,
    ) -> bool {
        let asked = env::now();
        let endorsement = transport.endorsement(node, key.as_bytes(), wanted).boxed().await;
        self.endorsement = Some((endorsement, asked));
        endorsement >= wanted
    }

    /// Up to when the replicas have what the master confirmed, as far as this check shows.
    fn replicated_at(
        &mut self,
        marker: &Marker,
        sent: Instant,
        acknowledged: Option<u32>,
    ) -> Option<Instant> {
        // With none there is no failover to fear, for as long as the proof is fresh.
        if marker.replicas == 0 {
            return Some(sent + FRESH);
        }
        if acknowledged >= Some(marker.replicas) {
            return Some(sent);
        }
        let Marker { generation, offset, .. } = *marker;
        let earlier = self.unacknowledged.take().filter(|earlier| earlier.generation == generation);
        let (passed, unacknowledged) = match earlier {
            Some(earlier) if marker.least_offset < Some(earlier.offset) => (None, earlier),
            earlier => (earlier, Unacknowledged { generation, offset, sent }),
        };
        self.unacknowledged = Some(unacknowledged);
        passed.map(|passed| passed.sent)
    }
}

impl LastCheck {
    /// As the script takes it, for a check of `key`.
    fn describe(&self, key: &str) -> String {
        let Marker { created, run_id, serial, cause, replicas, .. } = &self.marker;
        let is_same_key = u8::from(self.key == key);
        let written = millis(self.marker.written);
        let paused_until = millis(self.marker.paused_until);
        format!(
            "{is_same_key} {created} {run_id} {written} {serial} {paused_until} {cause} {replicas}"
        )
    }
}
