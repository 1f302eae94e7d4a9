//! Replicas, `WAIT` and sentinels. The caller decides when a replica catches up, and who is master.

use std::{fmt, mem, time::Duration};

use super::{Instance, Keyspace, Message, Output, Reply, SessionId, lua::sha1_hex};

/// Where a server says that another one listens.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "the names say it all")]
pub struct Address {
    pub host: String,
    pub port: u16,
}

/// What a server is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    /// It takes writes.
    Master,
    /// It answers writes with `READONLY`.
    Replica,
    /// It says who the master is.
    Sentinel(Monitor),
}

/// What a sentinel believes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Monitor {
    /// The master's name.
    pub service: String,
    /// Its address.
    pub master: Address,
    /// Rises with each failover.
    pub epoch: u64,
    /// The other sentinels.
    pub others: Vec<Address>,
}

/// A master's data at one moment, on its way to a replica.
#[derive(Clone, Debug)]
pub struct Snapshot {
    keyspace: Keyspace,
    replid: String,
    offset: u64,
}

/// A `WAIT` that has not been answered.
#[derive(Clone, Copy, Debug)]
pub(super) struct Wait {
    pub replicas: i64,
    /// The offset of its connection's last write.
    pub offset: u64,
    pub until: Option<Duration>,
}

impl Instance {
    /// Promotes or demotes it, or changes what it believes as a sentinel, which then announces a
    /// new master. With a new role it forgets its replicas.
    pub fn set_role(&mut self, role: Role) {
        if let (Role::Sentinel(old), Role::Sentinel(new)) = (&self.role, &role)
            && old.master != new.master
        {
            let [from, to] =
                [&old.master, &new.master].map(|it| format!("{} {}", it.host, it.port));
            let payload = format!("{} {from} {to}", new.service).as_bytes().into();
            self.announce(&Message { channel: b"+switch-master"[..].into(), payload });
        }
        if self.role == Role::Replica && role == Role::Master {
            let replid = sha1_hex(format!("{} {}", self.run_id, self.replid).as_bytes());
            self.former_replid = Some(mem::replace(&mut self.replid, replid));
        }
        if self.role != role {
            self.acknowledged.clear();
        }
        self.role = role;
    }

    /// Its data as it is now.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot {
            keyspace: self.keyspace.clone(),
            replid: self.replid.clone(),
            offset: self.offset,
        }
    }

    /// Replaces its data, as a replica that catches up with the time of the snapshot.
    pub fn load(&mut self, snapshot: &Snapshot) {
        self.keyspace = snapshot.keyspace.clone();
        self.replid.clone_from(&snapshot.replid);
        self.offset = snapshot.offset;
    }

    /// Becomes the process of a replica that has `snapshot`, and is promoted. It has no connection.
    pub fn fail_over(&mut self, snapshot: &Snapshot) {
        self.restart(self.started);
        self.role = Role::Replica;
        self.load(snapshot);
        self.set_role(Role::Master);
    }

    /// Tells a master that `replica` has all of its data.
    pub fn acknowledge_all(&mut self, replica: &Address) {
        self.acknowledged.insert(replica.clone(), self.offset);
    }

    /// Tells a master that its link to `replica` has closed.
    pub fn forget_replica(&mut self, replica: &Address) {
        self.acknowledged.remove(replica);
    }

    /// Tells a master that `replica` has loaded one of its snapshots, which `WAIT` counts.
    pub fn acknowledge(&mut self, replica: &Address, snapshot: &Snapshot) {
        if snapshot.replid == self.replid {
            self.acknowledged.insert(replica.clone(), snapshot.offset);
        }
    }

    /// Whether the connection is in a `WAIT`, and so its next commands must not run yet.
    pub fn is_blocked(&self, session: SessionId) -> bool {
        self.waits.contains_key(&session)
    }

    /// When the connection's `WAIT` times out.
    pub fn blocked_until(&self, session: SessionId) -> Option<Duration> {
        self.waits.get(&session)?.until
    }

    /// Answers a `WAIT` that is over, if there is one, and says whose it was.
    pub fn unblock_one(&mut self, now: Duration) -> Option<SessionId> {
        let mut waits = self.waits.iter();
        let (to, reply) = waits.find_map(|(to, wait)| Some((*to, self.answer(wait, now)?)))?;
        self.waits.remove(&to);
        self.output.push(Output { to, reply });
        Some(to)
    }

    pub(super) fn answer(&self, wait: &Wait, now: Duration) -> Option<Reply> {
        if self.role != Role::Master {
            let text = "UNBLOCKED force unblock from blocking operation, instance state changed \
                        (master -> replica?)";
            return Some(Reply::Error(text.into()));
        }
        let count = self.acknowledged.values().filter(|at| **at >= wait.offset).count() as i64;
        let is_over = count >= wait.replicas || wait.until.is_some_and(|until| until <= now);
        is_over.then_some(Reply::Integer(count))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}
