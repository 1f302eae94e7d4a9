//! Each kind of lock, as a `Lock`.

use std::time::Duration;

use futures::future::join_all;
use redbaton::{Client, ClientBuilder, Guard, Lock, Quorum, Token};

use super::{NEVER, SHORT};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Mutex,
    Reentrant,
    Fair,
    Write,
    Upgradable,
    Election,
    Semaphore,
    Multi,
    Simple,
    Redisson,
    Red,
}

impl Kind {
    /// How many holders `status` lists for one hold.
    pub fn members(self) -> usize {
        if self == Self::Multi { 2 } else { 1 }
    }

    /// How many subscriptions a waiting client has: its inbox, and any to another library's channels.
    pub fn subscriptions(self) -> usize {
        if self == Self::Redisson { 2 } else { 1 }
    }

    pub fn has_tokens(self) -> bool {
        use Kind::*;
        matches!(self, Mutex | Reentrant | Fair | Write | Election | Multi | Red)
    }

    /// The fencing token of a hold on `name`, which is there exactly if this kind has tokens.
    pub fn token(self, name: &str, guard: &Guard) -> Option<Token> {
        let token = match self {
            Self::Multi => guard.token_for(&members(name)[1]),
            _ => guard.token(),
        };
        assert_eq!(token.is_some(), self.has_tokens());
        token
    }
}

/// A client's settings. By default nothing expires or times out during a test.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub lease: Duration,
    pub waiter_timeout: Duration,
    pub retention: Duration,
    pub outage_limit: Duration,
    pub response_timeout: Duration,
}

impl Timing {
    pub const PATIENT: Self = Self {
        lease: NEVER,
        waiter_timeout: NEVER,
        retention: NEVER,
        outage_limit: NEVER,
        response_timeout: Duration::from_secs(30),
    };

    /// Renews and sends heartbeats often.
    pub const BRISK: Self = Self { lease: SHORT, waiter_timeout: SHORT, ..Self::PATIENT };

    /// Soon gives up on a request, and sends it again.
    pub const HASTY: Self = Self { response_timeout: SHORT, ..Self::PATIENT };
}

/// One client, or one quorum, that makes locks of one kind.
pub struct Locks {
    kind: Kind,
    clients: Vec<Client>,
    quorum: Option<Quorum>,
}

impl Locks {
    pub async fn connect(kind: Kind, builders: Vec<ClientBuilder>, timing: Timing) -> Self {
        let clients = join_all(builders.into_iter().map(async |builder| {
            builder
                .lease(timing.lease)
                .waiter_timeout(timing.waiter_timeout)
                .retention(timing.retention)
                .outage_limit(timing.outage_limit)
                .response_timeout(timing.response_timeout)
                .connect()
                .await
                .unwrap()
        }))
        .await;
        let quorum = (kind == Kind::Red)
            .then(|| Quorum::builder().max_lease(NEVER).build(clients.clone()).unwrap());
        Self { kind, clients, quorum }
    }

    pub fn client(&self) -> &Client {
        &self.clients[0]
    }

    pub fn get(&self, name: &str) -> Lock {
        let client = self.client();
        match self.kind {
            Kind::Mutex => client.mutex(name).into(),
            Kind::Reentrant => client.reentrant_lock(name).into(),
            Kind::Fair => client.fair_lock(name).into(),
            Kind::Write => client.read_write_lock(name).writer(),
            Kind::Upgradable => client.read_write_lock(name).upgradable_reader(),
            Kind::Election => client.election(name).into(),
            Kind::Semaphore => client.semaphore(name, 1).into(),
            Kind::Multi => client.multi_lock(members(name)).into(),
            Kind::Simple => client.simple_lock(name).into(),
            Kind::Redisson => client.redisson_lock(name).into(),
            Kind::Red => self.quorum.as_ref().unwrap().red_lock(name).into(),
        }
    }

    pub async fn close(&self) {
        match &self.quorum {
            Some(quorum) => quorum.close().await.unwrap(),
            None => self.clients[0].close().await.unwrap(),
        }
    }
}

fn members(name: &str) -> [String; 2] {
    [format!("{name}/x"), format!("{name}/y")]
}
