//! Who holds a native lock and who waits for it.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use super::NativeLock;
use crate::{
    redis::{
        pages::{Page, read_pages},
        reply::reply,
        script::script,
    },
    values::{Holder, Mode, Origin, Result, Status, Token, Waiter},
};

script! {
    struct ReadStatus { mode: Mode, cursor: String }
    runs "lock/status" on Record -> Page<StatusLine>;
}

reply! {
    enum StatusLine {
        "permits" => Permits { size: u32 },
        "holder" => Holder {
            id: String,
            mode: Mode,
            hold_count: u32,
            token: Token,
            held_for: Duration,
            time_left: Duration,
            origin: Origin,
        },
        "waiter" => Waiter { place: u64, mode: Mode, waited: Duration, origin: Origin },
    }
}

impl NativeLock {
    pub(super) async fn read_status(&self) -> Result<Status> {
        let page = |cursor| ReadStatus { mode: self.kind(), cursor };
        let mut status = assemble(read_pages(self.server(), self.keys(), page).await?);
        if self.permits().is_none() && !status.holders.is_empty() {
            status.local_queues = self.read_local_waiters().await?;
        }
        Ok(status)
    }
}

fn assemble(lines: Vec<StatusLine>) -> Status {
    let mut status = Status::default();
    // By token and by place, as pages may repeat a line.
    let mut holders = BTreeMap::<Token, Holder>::new();
    let mut waiters = BTreeMap::<u64, Waiter>::new();
    for line in lines {
        match line {
            StatusLine::Permits { size } => status.permits = Some(size),
            StatusLine::Holder { id, mode, hold_count, token, held_for, time_left, origin } => {
                let holder = Holder {
                    id,
                    mode,
                    hold_count,
                    token: Some(token).filter(|_| mode == Mode::Exclusive),
                    held_for: Some(held_for),
                    time_left: Some(time_left),
                    origin,
                };
                holders.insert(token, holder);
            }
            StatusLine::Waiter { place, mode, waited, origin } => {
                waiters.insert(place, Waiter { mode, waited, origin, tasks: 1 });
            }
        }
    }
    // The lock may have changed hands between pages. A writer overlaps with no other holder, except
    // the upgradable read that it came from.
    for holder in holders.into_values() {
        if holder.token.is_some() {
            status.holders.retain(|earlier| earlier.mode == Mode::Upgradable);
        } else if holder.mode != Mode::Upgradable {
            status.holders.pop_if(|earlier| earlier.token.is_some());
        }
        status.holders.push(holder);
    }
    status.holders.sort_by_key(|holder| Reverse(holder.held_for));
    status.waiters = waiters.into_values().collect();
    status
}
