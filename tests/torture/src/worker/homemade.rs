//! A `SET NX` lock written here, with or without one classic flaw, to show that the checker can fail.

use std::time::Duration;

use redis::{RedisResult, Script, aio::MultiplexedConnection};
use tokio::time::sleep;

use crate::{
    clock::{Time, ms},
    history::{Entry, Event, Grant, Mode},
    workload::{Kind, Task},
};

const LEASE_MILLIS: u64 = 50;
const CHECKED_DELETE: &str =
    "return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('DEL', KEYS[1])";

pub async fn run(mut task: Task, url: String) {
    let client = redis::Client::open(url).expect("the URL is valid");
    while !task.is_finishing() {
        if let Ok(mut connection) = client.get_multiplexed_async_connection().await {
            while !task.is_finishing() && cycle(&mut task, &mut connection).await.is_ok() {}
        }
        task.pause(ms(10), true).await;
    }
}

async fn cycle(task: &mut Task, connection: &mut MultiplexedConnection) -> RedisResult<()> {
    let name = task.name.to_string();
    let (id, asked) = (task.process.env.next_id(), Time::now());
    let mut take = redis::cmd("SET");
    if take.arg(&name).arg(id).arg("NX").arg("PX").arg(LEASE_MILLIS).query_async(connection).await?
    {
        let trusted =
            if task.kind == Kind::IgnoredExpiry { 1000 * LEASE_MILLIS } else { LEASE_MILLIS - 3 };
        let (at, until) = (Time::now(), asked + Duration::from_millis(trusted));
        let (mode, entry) = (Mode::Exclusive, Entry::Direct);
        let grant =
            Grant { id, owner: id, name: name.clone(), mode, entry, token: None, asked, at, until };
        task.record(Event::Granted(grant));
        // Half of the holders outstay the lease.
        sleep(Duration::from_millis(task.rng.u64(..2 * LEASE_MILLIS))).await;
        task.record(Event::Ended { id, at: Time::now() });
        if task.kind == Kind::UncheckedDelete {
            redis::cmd("DEL").arg(&name).exec_async(connection).await?;
        } else {
            Script::new(CHECKED_DELETE).key(&name).arg(id).invoke_async::<()>(connection).await?;
        }
    }
    task.pause(ms(5), true).await;
    Ok(())
}
