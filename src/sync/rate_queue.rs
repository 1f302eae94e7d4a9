//! The tasks of one client that wait for a rate limiter.
//!
//! One task in the background asks for them all, and takes permits only once they are there. It gives
//! them to whoever still waits, and gives the rest back. So a wait that ends early has cost nothing.

use std::{
    collections::VecDeque, future::poll_fn, iter, mem, sync::Arc, task::Poll, time::Duration,
};

use foldhash::HashMap;
use tokio::sync::{mpsc, oneshot};

use super::{
    named_record::NamedRecord,
    rate_limiter::{Limit, Take, Taken},
};
use crate::{
    engine::{Reachability, Retries, Wait},
    env::{self, Instant, Mutex},
    redis::{keys::Keys, server::Server},
    values::{ErrorKind, Result},
};

/// How long the next call waits for a task to take its permits. That task's runtime may be blocked.
const PICK_UP_TIME: Duration = Duration::from_millis(1);

/// A queue is here exactly while its [`Dispenser`] takes arrivals.
#[derive(Default)]
pub(crate) struct RateQueues(Mutex<HashMap<(Keys, Limit), mpsc::UnboundedSender<PermitWaiter>>>);

/// What a wait can tell its caller when it is refused.
#[derive(Default)]
pub(super) struct Forecast {
    pub server: Reachability,
    pub due_in: Mutex<Duration>,
}

pub(super) struct PermitWaiter {
    pub count: u32,
    pub wait: Wait,
    pub forecast: Arc<Forecast>,
    /// Gets the time at which its permits were taken.
    pub outcome: oneshot::Sender<Result<Instant>>,
    /// Whether the client's place on the server is for this waiter. Later ones queue there anew, so
    /// that clients are served in order of arrival.
    pub has_place: bool,
    /// If it gives up, this is dropped once the server has been told. It closes when the wait is over.
    pub withdrawn: oneshot::Sender<()>,
}

struct Dispenser {
    queues: Arc<RateQueues>,
    server: Arc<Server>,
    keys: Keys,
    limit: Limit,
    arrivals: mpsc::UnboundedReceiver<PermitWaiter>,
    waiters: VecDeque<PermitWaiter>,
    /// Those that have given up, and whose permits the server keeps from others until the next call.
    leavers: Vec<PermitWaiter>,
}

struct HandedOut {
    unused: u64,
    /// The `withdrawn` of the last waiter, if all were served. It may be giving up, and waiting for the drop.
    last_served: Option<oneshot::Sender<()>>,
}

impl RateQueues {
    pub(super) fn join(self: &Arc<Self>, record: &NamedRecord, limit: Limit, waiter: PermitWaiter) {
        let mut queues = self.0.lock();
        let queue = queues.entry((record.keys.clone(), limit)).or_insert_with(|| {
            let (queue, arrivals) = mpsc::unbounded_channel();
            let dispenser = Dispenser {
                queues: self.clone(),
                server: record.server.clone(),
                keys: record.keys.clone(),
                limit,
                arrivals,
                waiters: VecDeque::new(),
                leavers: Vec::new(),
            };
            record.engine.spawner().spawn(dispenser.run());
            queue
        });
        // If the background has stopped, the waiter finds its channel closed.
        let _ = queue.send(waiter);
    }
}

/// Tasks that were just served often ask again. To call without them would halve each batch, and
/// have them wait for two round trips.
async fn let_served_return(mut last: oneshot::Sender<()>) {
    let _ = env::timeout(PICK_UP_TIME, last.closed()).await;
}

impl Dispenser {
    async fn run(mut self) {
        let server = self.server.clone();
        let slot = server.client.request_slot();
        let mut take = Take::new(&server, slot.id, self.limit, server.settings.outage_limit);
        let reachability = Reachability::default();
        let mut retries = Retries::new(&reachability, server.settings.outage_limit);
        // Whether the server has no place, and no permit that went to nobody.
        let mut is_settled = true;
        loop {
            let is_last = !self.gather();
            if is_last && is_settled {
                return;
            }
            self.prepare(&mut take);
            let sent = env::now();
            let reply = server.call(&self.keys, &take).await;
            self.leavers.clear();
            if is_last {
                return;
            }
            is_settled = false;
            match reply {
                Ok(taken) => {
                    retries.answered();
                    // A process that was frozen reads an old reply.
                    let time = env::now().min(sent + server.settings.response_timeout);
                    take.answered = take.serial;
                    let HandedOut { unused, last_served } = self.hand_out(taken.permits, time);
                    take.unused = unused;
                    is_settled = taken.permits >= take.claim && take.unused == 0;
                    if let Some(last) = last_served {
                        let_served_return(last).await;
                    } else if !self.refuse_hopeless(&taken, take.least) && taken.permits == 0 {
                        // Counted from the sending, so that the next call arrives when it is due.
                        self.pause(sent + Duration::from_micros(taken.ask_in)).await;
                    }
                }
                Err(error) => {
                    for waiter in &self.waiters {
                        waiter.forecast.server.failed(sent, error.clone());
                    }
                    if let Err(error) = retries.after(sent, error).await {
                        for waiter in self.waiters.drain(..) {
                            let _ = waiter.outcome.send(Err(error.clone()));
                        }
                    }
                }
            }
        }
    }

    /// Brings the waiters up to date. If there is none it gives false, and takes no more.
    fn gather(&mut self) -> bool {
        loop {
            self.waiters.extend(iter::from_fn(|| self.arrivals.try_recv().ok()));
            // In place, so that the queue keeps its room from one call to the next.
            for _ in 0..self.waiters.len() {
                match self.waiters.pop_front() {
                    Some(waiter) if waiter.outcome.is_closed() => self.leavers.push(waiter),
                    waiter => self.waiters.extend(waiter),
                }
            }
            if !self.waiters.is_empty() {
                return true;
            }
            let mut queues = self.queues.0.lock();
            if self.arrivals.is_empty() {
                let _queue = queues.remove(&(self.keys.clone(), self.limit));
                return false;
            }
        }
    }

    fn prepare(&mut self, take: &mut Take) {
        take.serial = self.server.client.next_id().serial;
        if self.waiters.front().is_none_or(|first| !first.has_place) {
            take.batch = take.serial;
            self.waiters.iter_mut().for_each(|waiter| waiter.has_place = true);
        }
        let count = |waiter: &PermitWaiter| u64::from(waiter.count);
        take.least = self.waiters.front().map_or(0, count);
        take.most = self.waiters.iter().map(count).sum();
        take.claim = self.waiters.iter().take_while(|waiter| waiter.has_place).map(count).sum();
    }

    fn hand_out(&mut self, mut permits: u64, time: Instant) -> HandedOut {
        let mut last_served = None;
        while let Some(waiter) = self.waiters.pop_front() {
            let count = u64::from(waiter.count);
            if waiter.outcome.is_closed() {
                self.leavers.push(waiter);
            } else if count > permits {
                self.waiters.push_front(waiter);
                break;
            } else if waiter.outcome.send(Ok(time)).is_ok() {
                permits -= count;
                last_served = Some(waiter.withdrawn);
            }
        }
        let are_all_served = permits == 0 && self.waiters.is_empty() && self.leavers.is_empty();
        HandedOut { unused: permits, last_served: last_served.filter(|_| are_all_served) }
    }

    /// Ends the waits that would run out even if no other client took a permit. Says if there were any.
    fn refuse_hopeless(&mut self, taken: &Taken, least: u64) -> bool {
        let mut has_refused = false;
        let mut ahead = 0;
        for waiter in &mut self.waiters {
            let wanted = ahead + u64::from(waiter.count);
            let time_left = waiter.wait.time_left();
            if time_left < Duration::MAX {
                let later = self.limit.time_for(wanted.saturating_sub(least));
                let after = |micros| later.saturating_add(Duration::from_micros(micros));
                *waiter.forecast.due_in.lock() = after(taken.due_in);
                waiter.forecast.server.answered();
                // The reply says nothing of a request that is smaller than the one it answers.
                if wanted >= least && after(taken.free_in) > time_left {
                    let outcome = mem::replace(&mut waiter.outcome, oneshot::channel().0);
                    let _ = outcome.send(Err(ErrorKind::Busy.into()));
                    has_refused = true;
                }
            }
            if !waiter.outcome.is_closed() {
                ahead = wanted;
            }
        }
        has_refused
    }

    /// Sleeps until `end`, unless a waiter comes or goes.
    async fn pause(&mut self, end: Instant) {
        if self.waiters.is_empty() || !self.leavers.is_empty() {
            return;
        }
        let departure = poll_fn(|context| {
            let has_gone = |it: &mut PermitWaiter| it.outcome.poll_closed(context).is_ready();
            if self.waiters.iter_mut().any(has_gone) { Poll::Ready(()) } else { Poll::Pending }
        });
        tokio::select! {
            biased;
            Some(waiter) = self.arrivals.recv() => self.waiters.push_back(waiter),
            () = departure => {}
            () = env::sleep_until(end) => {}
        }
    }
}
