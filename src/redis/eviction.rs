//! Keeping records on a server that evicts keys when it is full.
//!
//! A `volatile-*` policy evicts only keys that have a TTL, so there a record has none while it is
//! needed. One that nobody ends, such as a dead client's, gets its TTL from a *sweep*.
//!
//! # Invariants
//!
//! - **No script goes by a policy that was read over a second ago.** Every call ends with the policy,
//!   or with a request to read it and to report it in the reply. So knowing it takes no round trip.
//! - **Every write that prolongs a record sets its TTL anew or removes it.** So clients that disagree
//!   about the policy, as an earlier release does, cannot make it expire early.
//! - **One client at a time sweeps a master,** from a cursor that they share.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Once},
    time::Duration,
};

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use redis::Value;

use super::{
    argument::Encoded,
    inbox::Inbox,
    keys::Keys,
    master_check::marker_keys,
    reply::{Done, FromReply, reply},
    scan::{self, Scanned, scan},
    script::{ScriptCall, script},
};
use crate::{
    env::{self, Instant},
    transport::{Call, ShardAddress, Transport},
    values::{Error, ErrorKind, Result, Settings, millis},
};

/// How long a reading of the policy stands. One call reads it again after half of that.
const FRESH: Duration = Duration::from_secs(1);
/// Leaves the server most of its time during a pass.
const PAGE_GAP: Duration = Duration::from_millis(4);
/// How much later the next pass starts for each key that is not ours. Scanning past those then takes
/// about 1% of the server's time.
const REST_PER_KEY: Duration = Duration::from_micros(100);
/// The same for a key of ours, which costs a script.
const REST_PER_RECORD: Duration = Duration::from_micros(500);
/// How often a client asks whether an earlier policy has left records without a TTL.
const LEFTOVER_CHECK: Duration = Duration::from_secs(30);
const REST_AFTER_REFUSAL: Duration = Duration::from_secs(10);
const RECORDS_AT_ONCE: usize = 16;
/// Nothing names a proxy's shards, so they are reached by this many numbered keys at most.
const ROUTES: u64 = 1 << 14;
/// With this many tried for each shard that was found, it is most unlikely that there is another.
const ROUTES_PER_SHARD: usize = 64;

/// What follows a marker's key in that of its master's sweep.
pub(super) const SWEEP: &str = ":sweep";

script! {
    struct TakeTurn { from: String, to: u64, cost: Duration }
    runs "sweep/turn" on Record -> SweepTurn;
}

script! {
    struct ScanShard<'a> { cursor: u64, pattern: &'a str, count: u32 }
    runs "sweep/page" on Record -> Scanned;
}

script! {
    struct IdentifyShard {}
    runs "sweep/shard" on Record -> HiddenShard;
}

script! {
    pub(super) struct SweepRecord {}
    runs "sweep/record" on BothKeys -> Done;
}

reply! {
    struct HiddenShard = "shard" { run_id: String }
}

reply! {
    enum SweepTurn {
        "scan" => Scan { cursor: u64 },
        "wait" => Wait { rest: Duration },
        "over" | "conflict" => Over,
        "denied" => Denied,
    }
}

/// What a master may evict, as `lua/lib/policy.lua` reports it.
#[derive(Clone, Copy, PartialEq)]
enum Policy {
    NoEviction,
    Volatile,
    AllKeys,
}

/// What a client knows of the eviction policies of one deployment's masters.
pub(super) struct Eviction {
    /// That of the client's own runtime.
    pub transport: Transport,
    inbox: Arc<Inbox>,
    settings: Settings,
    headers: Headers,
    shards: Mutex<HashMap<ShardAddress, PolicyReading>>,
    warning: Once,
}

/// How a call begins, up to the letters of `lua/lib/call.lua`, by what it says of the policy.
struct Headers {
    no_eviction: String,
    volatile: String,
    ask: String,
}

struct PolicyReading {
    policy: Policy,
    /// When the call that read it was sent.
    read: Instant,
    asked: Instant,
}

impl Eviction {
    pub fn new(transport: Transport, inbox: &Arc<Inbox>, settings: &Settings) -> Arc<Self> {
        let [retention, waiter_timeout] = [settings.retention, settings.waiter_timeout].map(millis);
        let header = |policy| format!("{retention} {waiter_timeout} {policy} ");
        Arc::new(Self {
            transport,
            inbox: inbox.clone(),
            headers: Headers {
                no_eviction: header("noeviction"),
                volatile: header("volatile"),
                ask: header(if settings.allow_eviction { "ask-allow" } else { "ask" }),
            },
            settings: settings.clone(),
            shards: Mutex::default(),
            warning: Once::new(),
        })
    }

    /// The header of a call about `key` that is sent `now`.
    pub fn header(&self, key: &[u8], now: Instant) -> &str {
        if let Some(shard) = self.transport.shard(key)
            && let Some(known) = self.shards.lock().get_mut(&shard)
        {
            let is_fresh = now < known.read + FRESH && now < known.asked + FRESH / 2;
            match known.policy {
                Policy::NoEviction if is_fresh => return &self.headers.no_eviction,
                Policy::Volatile if is_fresh => return &self.headers.volatile,
                _ => known.asked = now,
            }
        }
        &self.headers.ask
    }

    /// Whether the master of `key` was last known to refuse new holds.
    pub fn refuses_grants(&self, key: &[u8]) -> bool {
        let Some(shard) = self.transport.shard(key) else { return false };
        self.shards.lock().get(&shard).is_some_and(|known| known.policy == Policy::AllKeys)
    }

    /// Takes the policy off the end of that call's replies, if it is there.
    pub fn take_report(self: &Arc<Self>, key: &[u8], sent: Instant, replies: &mut Vec<Value>) {
        let Some(Value::BulkString(word)) = replies.last() else { return };
        let policy = match &word[..] {
            b"noeviction" => Policy::NoEviction,
            b"volatile" => Policy::Volatile,
            b"allkeys" => Policy::AllKeys,
            _ => return,
        };
        replies.pop();
        let Some(shard) = self.transport.shard(key) else { return };
        let reading = PolicyReading { policy, read: sent, asked: sent };
        let previous = self.shards.lock().insert(shard.clone(), reading);
        let topology = &self.transport.topology;
        match (previous.map(|it| it.policy), policy) {
            (None, _) => topology.spawn(self.clone().watch(shard)),
            (Some(previous), _) if previous == policy => {}
            // A renewal takes the TTL off.
            (_, Policy::Volatile) => self.inbox.recheck_claims(),
            (_, Policy::AllKeys) => tracing::warn!(server = %topology.target, "{ALL_KEYS}"),
            (_, Policy::NoEviction) => {}
        }
    }

    /// A server that is full of dead records refuses the calls that would report its policy, and so
    /// start its sweep.
    pub fn note_refusal(self: &Arc<Self>, key: &[u8]) {
        let is_unread = |shard: &ShardAddress| !self.shards.lock().contains_key(shard);
        if let Some(shard) = self.transport.shard(key).filter(is_unread) {
            let eviction = self.clone();
            self.transport.topology.spawn(async move { drop(eviction.sweep(&shard).await) });
        }
    }

    /// Sweeps for as long as there may be records without a TTL, and reads the policy for holders who
    /// make no calls. With neither to do, it forgets the shard, and the next call starts it again.
    async fn watch(self: Arc<Self>, shard: ShardAddress) {
        let mut next_sweep = None;
        let mut last_turn = env::now();
        loop {
            let now = env::now();
            let is_due = {
                let mut shards = self.shards.lock();
                let Some(known) = shards.get(&shard) else { return };
                let is_stale = now >= known.read + FRESH;
                if known.policy == Policy::Volatile {
                    next_sweep.get_or_insert(now);
                }
                if is_stale && next_sweep.is_none() && !self.inbox.has_claims() {
                    shards.remove(&shard);
                    return;
                }
                let has_ttls = known.policy != Policy::Volatile;
                next_sweep.is_some_and(|at| at <= now)
                    || (has_ttls && is_stale && self.inbox.has_claims())
                    || (has_ttls && now >= last_turn + LEFTOVER_CHECK)
            };
            if is_due {
                last_turn = now;
                next_sweep = match self.sweep(&shard).await {
                    Ok(rest) => rest.map(|rest| env::now() + rest),
                    Err(error) if error.is_outage() || next_sweep.is_none() => next_sweep,
                    Err(error) => {
                        let server = &self.transport.topology.target;
                        let warn = || tracing::warn!(%server, %error, "cannot keep or sweep records on a server that evicts");
                        self.warning.call_once(warn);
                        Some(now + REST_AFTER_REFUSAL)
                    }
                };
            }
            env::sleep(FRESH).await;
        }
    }

    /// Sweeps while it has the turn. Gives how long to rest, or `None` if there is nothing to sweep.
    async fn sweep(self: &Arc<Self>, shard: &ShardAddress) -> Result<Option<Duration>> {
        let Self { transport, settings, .. } = &**self;
        let timeout = settings.response_timeout;
        let node = transport.master_of(shard, env::now() + timeout).await?;
        let mut markers = marker_keys(&settings.prefix, transport, &node);
        let Some(marker) = transport.has_slots(&node).then(|| markers.next()).flatten() else {
            self.shards.lock().remove(shard);
            return Ok(None);
        };
        let key = marker + SWEEP;
        let pattern = Keys::pattern(&settings.prefix, "");
        let mut progress = TakeTurn { from: String::new(), to: 0, cost: Duration::ZERO };
        loop {
            let cursor = match self.call(&[key.as_bytes()], progress).await? {
                SweepTurn::Scan { cursor } => cursor,
                SweepTurn::Wait { rest } => return Ok(Some(rest)),
                SweepTurn::Over => return Ok(None),
                SweepTurn::Denied => {
                    return Err(Error::new(ErrorKind::Denied, "PERSIST is refused"));
                }
            };
            let page = match scan(transport, &node, cursor, &pattern, timeout).await {
                Err(error) if !error.is_outage() && transport.topology.may_hide_shards() => {
                    self.scan_behind_proxy(cursor, &pattern).await?
                }
                outcome => outcome?,
            };
            let ours = page.keys.len() as u32;
            let cost = ours * REST_PER_RECORD + scan::PAGE.saturating_sub(ours) * REST_PER_KEY;
            // One that fails is found again by the next pass.
            let sweep_record = |key: String| async move { drop(self.sweep_record(&key).await) };
            stream::iter(page.keys).for_each_concurrent(RECORDS_AT_ONCE, sweep_record).await;
            progress = TakeTurn { from: cursor.to_string(), to: page.cursor, cost };
            env::sleep(PAGE_GAP).await;
        }
    }

    pub async fn sweep_record(self: &Arc<Self>, key: &str) -> Result<Done> {
        let keys = Keys::of_lock_with(key);
        self.call(&[keys.record().as_bytes(), keys.second().as_bytes()], SweepRecord {}).await
    }

    /// `SCAN` over one shard after another. Its cursor has a shard's own and the route there, so that
    /// any client can go on from it.
    async fn scan_behind_proxy(self: &Arc<Self>, cursor: u64, pattern: &str) -> Result<Scanned> {
        let route = cursor % ROUTES;
        let scan = ScanShard { cursor: cursor / ROUTES, pattern, count: scan::PAGE };
        let page = self.call(&[self.route_key(route).as_bytes()], scan).await?;
        let cursor = match page.cursor {
            0 => self.next_route(route).await?.unwrap_or(0),
            next => next.saturating_mul(ROUTES) | route,
        };
        Ok(Scanned { cursor, ..page })
    }

    /// The first route after `done` that leads to a shard to which no lower one does.
    async fn next_route(self: &Arc<Self>, done: u64) -> Result<Option<u64>> {
        let mut run_ids = BTreeSet::new();
        for route in 0..ROUTES {
            let shard = self.call(&[self.route_key(route).as_bytes()], IdentifyShard {}).await?;
            // Without `INFO` the policy counts as volatile for good, so a later pass will do.
            if shard.run_id.is_empty() {
                let any = (env::random() * ROUTES as f64) as u64;
                return Ok(Some(any).filter(|_| done == 0));
            }
            if run_ids.insert(shard.run_id) && route > done {
                return Ok(Some(route));
            }
            if route as usize >= ROUTES_PER_SHARD * run_ids.len() {
                break;
            }
        }
        Ok(None)
    }

    /// Nothing is stored there. twemproxy's usual hash spreads keys badly if only their ends differ.
    fn route_key(&self, route: u64) -> String {
        format!("{}:master:{route}:route-to-a-shard", self.settings.prefix)
    }

    /// It passes by the batcher, which a quorum's node does not have.
    async fn call<S: ScriptCall>(self: &Arc<Self>, keys: &[&[u8]], script: S) -> Result<S::Reply> {
        let sent = env::now();
        let encoded = Encoded::lone(self.header(keys[0], sent), &script.alone());
        let args = Vec::from_iter(encoded.iter());
        let call = Call::new(&S::procedure().script, keys, &args);
        let deadline = sent + self.settings.response_timeout;
        let response = self.transport.eval(call, None, deadline).await?;
        let mut replies = response.reply.into_sequence().unwrap_or_default();
        self.take_report(keys[0], sent, &mut replies);
        S::Reply::from_reply(replies.first().unwrap_or(&Value::Nil))
    }
}

const ALL_KEYS: &str = "the server's maxmemory-policy is allkeys-*, so it can evict a lock that is \
    held: set it to noeviction or volatile-lru, or accept that risk with allow_eviction";

/// For a script that has answered `evictable`.
pub(super) fn evictable() -> Error {
    Error::new(ErrorKind::Server, ALL_KEYS).not_run()
}
