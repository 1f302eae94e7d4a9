//! redbaton, with its default options.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use redbaton::{Client, Guard, Owner, Quorum, RateLimiter, ReentrantLock};

use crate::order::Order;
use crate::{Access, Library, Lock};

pub enum Redbaton {
    Client(Client),
    Quorum(Quorum),
}

pub enum Handle {
    Exclusive(redbaton::Lock),
    Reentrant(ReentrantLock, Owner),
    ReadWrite { reader: redbaton::Lock, writer: redbaton::Lock },
    Rate(RateLimiter),
}

impl Library for Redbaton {
    type Lock = Handle;

    async fn connect(order: &Order, urls: &[&str]) -> Result<Self> {
        // The commas of a Sentinel URL are its own.
        let is_quorum = urls.len() > 1 && !urls[0].starts_with("redis+sentinel:");
        if is_quorum {
            return Ok(Self::Quorum(Quorum::connect(urls.iter().copied()).await?));
        }
        let mut builder = Client::builder(urls.join(","));
        if let Some(lease) = order.lease() {
            builder = builder.lease(lease);
        }
        Ok(Self::Client(builder.connect().await?))
    }

    fn lock(&self, order: &Order, name: String) -> Result<Handle> {
        let name = name.as_str();
        let client = match self {
            Self::Client(client) => client,
            Self::Quorum(quorum) => return Ok(Handle::Exclusive(quorum.red_lock(name).into())),
        };
        Ok(match order.get::<String>("kind")?.as_str() {
            "mutex" => Handle::Exclusive(client.mutex(name).into()),
            "fair" => Handle::Exclusive(client.fair_lock(name).into()),
            "simple" => Handle::Exclusive(client.simple_lock(name).into()),
            "redisson" => Handle::Exclusive(client.redisson_lock(name).into()),
            "reentrant" => Handle::Reentrant(client.reentrant_lock(name), Owner::new()),
            "rate" => {
                Handle::Rate(client.rate_limiter(name, order.get("rate")?, Duration::from_secs(1)))
            }
            "multi" => {
                let names = (0..order.get::<u32>("members")?).map(|i| format!("{name}:{i}"));
                Handle::Exclusive(client.multi_lock(names).into())
            }
            "read-write" => {
                let lock = client.read_write_lock(name);
                Handle::ReadWrite { reader: lock.reader(), writer: lock.writer() }
            }
            kind => bail!("unknown kind: {kind}"),
        })
    }
}

impl Lock for Handle {
    type Held = Option<Guard>;

    async fn acquire(&mut self, access: Access) -> Result<Option<Guard>> {
        let request = match self {
            Self::Exclusive(lock) => lock.lock(),
            Self::Reentrant(lock, owner) => lock.lock(owner),
            Self::ReadWrite { reader, .. } if access == Access::Read => reader.lock(),
            Self::ReadWrite { writer, .. } => writer.lock(),
            Self::Rate(limiter) => return Ok(limiter.acquire().await.map(|()| None)?),
        };
        Ok(Some(request.await?))
    }

    async fn release(&mut self, guard: Option<Guard>) -> Result<()> {
        let Some(guard) = guard else { return Ok(()) };
        Ok(guard.unlock().await?)
    }

    /// The client renews by itself.
    async fn renew(&mut self, guard: &mut Option<Guard>, interval: Duration) -> Result<bool> {
        let guard = guard.as_ref().context("a rate limiter has no guard")?;
        Ok(tokio::time::timeout(interval, guard.lost()).await.is_err())
    }
}
