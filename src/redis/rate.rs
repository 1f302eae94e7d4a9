//! A rate limiter on the server.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use parking_lot::Mutex;

use super::{
    args::{Args, args},
    keys::Keys,
    procedure::{Procedure, procedure},
    reply::{Words, millis},
    server::Server,
    signal::SignalRecord,
};
use crate::{
    store::{Identity, Rate, RateStore, Reservation, Reserved},
    values::{error::Result, id::ClaimId},
};

static RESERVE: Procedure = procedure!("rate_reserve", Record);
static AVAILABLE: Procedure = procedure!("rate_available", Record);

pub(super) struct RedisRate {
    identity: Identity,
    record: SignalRecord,
    slots: Arc<Mutex<Slots>>,
}

/// The numbers that a client's requests in flight go by. The server remembers the last request of
/// each, so its memory follows the number of requests at once, and not their rate.
#[derive(Default)]
pub(super) struct Slots {
    made: u64,
    free: Vec<u64>,
}

struct RedisReservation<'a> {
    limiter: &'a RedisRate,
    slot: u64,
    serial: u64,
    rate: Rate,
    permits: u32,
}

impl RedisRate {
    pub fn new(server: &Arc<Server>, slots: &Arc<Mutex<Slots>>, name: &str) -> Self {
        let keys = Keys::new(&server.settings.prefix, name);
        let record = SignalRecord { server: server.clone(), keys, format: "rate/1" };
        Self { identity: server.identity(name), record, slots: slots.clone() }
    }
}

fn and_rate(args: Args, rate: Rate) -> Args {
    args.and(&rate.permits).and(&rate.period.as_micros()).and(&rate.burst)
}

impl RateStore for RedisRate {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn available(&self, rate: Rate) -> BoxFuture<'_, Result<u32>> {
        Box::pin(async move {
            let reply = self.record.run(&AVAILABLE, and_rate(args![], rate)).await?;
            Words::after("available", &reply)?.parse()
        })
    }

    fn reservation(&self, rate: Rate, permits: u32) -> Box<dyn Reservation + '_> {
        let mut slots = self.slots.lock();
        let slot = slots.free.pop().unwrap_or_else(|| {
            slots.made += 1;
            slots.made
        });
        let serial = self.record.server.client.next_id().serial;
        Box::new(RedisReservation { limiter: self, slot, serial, rate, permits })
    }
}

impl Reservation for RedisReservation<'_> {
    fn send(&self, longest: Duration) -> BoxFuture<'_, Result<Reserved>> {
        Box::pin(async move {
            let record = &self.limiter.record;
            let slot = ClaimId { client: record.server.client.uuid, serial: self.slot };
            let args =
                and_rate(args![slot, self.serial, self.permits, longest.as_micros()], self.rate)
                    .and(&millis(record.server.settings.repeat_window()));
            let reply = record.change(&RESERVE, &record.keys, args).await?;
            let mut words = Words::of(&reply)?;
            let is_taken = match words.word() {
                "reserved" => true,
                "refused" => false,
                _ => return Err(words.unexpected()),
            };
            Ok(Reserved { is_taken, wait: Duration::from_micros(words.parse()?) })
        })
    }
}

impl Drop for RedisReservation<'_> {
    fn drop(&mut self) {
        self.limiter.slots.lock().free.push(self.slot);
    }
}
