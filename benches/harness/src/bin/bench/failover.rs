//! For how long a failover or a restart gives two holders, and for how long it stops all locking.

use std::fmt::{self, Display, Formatter};
use std::thread;
use std::time::{Duration, SystemTime};

use harness::{Board, Driver, Library};
use redbaton_testkit::{Proxy, Route, Sentinel, Server};

pub const NAME: &str = "failover";
pub const LIBRARIES: [Library; 4] =
    [Library::Redbaton, Library::Redisson, Library::Redsync, Library::Rslock];
const LEASE: Duration = Duration::from_secs(9);
/// How long the clients are watched once the new master is there. A split lasts as long.
const WATCH: Duration = Duration::from_secs(15);
const BRIEF_ABSENCE: Duration = Duration::from_millis(1_500);

#[derive(Clone, Copy, PartialEq)]
pub enum Event {
    Failover,
    FailoverCutOff,
    Split,
    Restart,
    RestartCutOff,
}

/// What one event did to each library's clients.
pub struct Trial {
    event: Event,
    effects: Vec<(Library, Effect)>,
}

/// Both spans are `None` if they lasted until the watch ended.
struct Effect {
    overlap: Option<Duration>,
    /// From when the new master was there until a free lock was granted.
    pause: Option<Duration>,
    keeps_lock: bool,
}

/// A process that has used the deployment before, through a network of its own.
struct Party {
    driver: Driver,
    route: Route,
    _board: Board,
}

/// What a driver has said of one lock. The times count from 1970.
struct Tenure {
    got: Option<Duration>,
    /// When it heard of a loss, or else when its last lease ends.
    until: Duration,
}

impl Event {
    pub const ALL: [Self; 5] =
        [Self::Failover, Self::FailoverCutOff, Self::Split, Self::Restart, Self::RestartCutOff];

    pub fn title(self) -> &'static str {
        match self {
            Self::Failover => "Failover to a replica that lags",
            Self::FailoverCutOff => "The same, and the holder is cut off",
            Self::Split => "The holder stays with the old master",
            Self::Restart => "Restart with no data, and the holder is back 1.5 s later",
            Self::RestartCutOff => "The same, and the holder stays away",
        }
    }

    /// The libraries go through it at once, each on servers of its own. They mostly wait.
    pub fn inflict_on(self, libraries: &[Library]) -> Trial {
        let effect = |library| match self {
            Self::Restart | Self::RestartCutOff => self.restart(library),
            _ => self.fail_over(library),
        };
        let effects = thread::scope(|scope| {
            let start = |&library| scope.spawn(move || (library, effect(library)));
            let threads: Vec<_> = libraries.iter().map(start).collect();
            threads.into_iter().map(|thread| thread.join().expect("it has failed")).collect()
        });
        Trial { event: self, effects }
    }

    fn fail_over(self, library: Library) -> Effect {
        let topology = Sentinel::start();
        let old = topology.master();
        let replicas = topology.replicas();
        // It knows no Sentinel, so it gets one address that is moved, as a managed service's is.
        let has_one_address = library == Library::Rslock;
        let party = || match has_one_address {
            true => Party::start(library, Route::through(vec![Proxy::start(&old.server)])),
            false => Party::start(library, Route::to_sentinel(&topology)),
        };
        let (holder, rival) = (party(), party());
        let set_password = |password| {
            for replica in &replicas {
                replica.server.run(&["CONFIG", "SET", "masterauth", password]);
            }
        };

        set_password("refused");
        old.server.run(&["CLIENT", "KILL", "TYPE", "replica"]);
        let got = holder.take("held");
        match self {
            Self::FailoverCutOff => holder.route.each(Proxy::refuse),
            Self::Split if !has_one_address => {
                holder.route.sentinel_proxies().iter().for_each(Proxy::refuse);
            }
            _ => {}
        }
        old.proxy.refuse();
        if self != Self::Split {
            old.server.kill();
        }
        set_password("");
        let new = topology.await_new_master(old);
        if has_one_address {
            rival.route.each(|proxy| proxy.lead_to(&new.server));
            if self == Self::Failover {
                holder.route.each(|proxy| proxy.lead_to(&new.server));
            }
        }
        watch(&holder, got, &rival, || {})
    }

    fn restart(self, library: Library) -> Effect {
        let server = Server::start();
        let party = || Party::start(library, Route::through(vec![Proxy::start(&server)]));
        let (holder, rival) = (party(), party());
        let got = holder.take("held");
        holder.route.each(Proxy::refuse);
        server.restart_empty();
        watch(&holder, got, &rival, || {
            if self == Self::Restart {
                thread::sleep(BRIEF_ABSENCE);
                holder.route.each(Proxy::heal);
            }
        })
    }
}

/// The rival asks for the holder's lock and for a free one, as soon as the new master is there.
fn watch(holder: &Party, got: Duration, rival: &Party, meanwhile: impl FnOnce()) -> Effect {
    let start = now();
    rival.ask("held");
    rival.ask("free");
    meanwhile();
    let end = start + WATCH;
    thread::sleep(end.saturating_sub(now()));

    let held = Tenure::of("held", &holder.driver.process.take_lines(), got + LEASE);
    let news = rival.driver.process.take_lines();
    let [taken, free] = ["held", "free"].map(|name| Tenure::of(name, &news, Duration::ZERO));
    let both_until = held.until.min(taken.until);
    let overlap = both_until.saturating_sub(taken.got.unwrap_or(end));
    Effect {
        overlap: Some(overlap).filter(|_| both_until < end),
        pause: free.got.map(|got| got.saturating_sub(start)),
        keeps_lock: held.until >= end && taken.got.is_none(),
    }
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().expect("the clock is before 1970")
}

fn parse_time(micros: &str) -> Duration {
    Duration::from_micros(micros.parse().expect("bad reply"))
}

impl Party {
    fn start(library: Library, route: Route) -> Self {
        let board = Board::create();
        let party = Self { driver: Driver::spawn(library, &board), route, _board: board };
        party.take(&format!("own-{}", party.driver.process.pid()));
        party
    }

    fn ask(&self, name: &str) {
        self.driver.keep(&self.route.urls()[0], name, LEASE);
    }

    /// Gives the time of the grant.
    fn take(&self, name: &str) -> Duration {
        self.ask(name);
        parse_time(&self.driver.process.expect_line(&format!("got {name} ")))
    }
}

impl Tenure {
    /// `until` is the end of a lease that was granted before these lines.
    fn of(name: &str, lines: &[String], until: Duration) -> Self {
        let mut tenure = Self { got: None, until };
        for line in lines {
            match line.split(' ').collect::<Vec<_>>()[..] {
                ["got", lock, time] if lock == name => {
                    tenure = Self { got: Some(parse_time(time)), until: parse_time(time) + LEASE };
                }
                // A holder whose lease has run out has stopped for good.
                [news, lock, time] if lock == name && parse_time(time) < tenure.until => {
                    let left = if news == "held" { LEASE } else { Duration::ZERO };
                    tenure.until = parse_time(time) + left;
                }
                _ => {}
            }
        }
        tenure
    }
}

pub struct Table<'a>(pub &'a [Trial]);

impl Display for Table<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Some(first) = self.0.first() else { return Ok(()) };
        writeln!(f, "\n### Time with two holders, and the pause (`{NAME}`)\n")?;
        write!(f, "| Event |")?;
        first.effects.iter().try_for_each(|(library, _)| write!(f, " {library} |"))?;
        writeln!(f, "\n|---|{}", "--:|".repeat(first.effects.len()))?;
        let span = |span: Option<Duration>| {
            span.map_or("throughout".to_owned(), |span| format!("{:.1} s", span.as_secs_f64()))
        };
        for Trial { event, effects } in self.0 {
            write!(f, "| {} |", event.title())?;
            for (_, Effect { overlap, pause, keeps_lock }) in effects {
                let overlap =
                    if *overlap == Some(Duration::ZERO) { "none".into() } else { span(*overlap) };
                let kept = if *keeps_lock { ", lock kept" } else { "" };
                write!(f, " {overlap}, {}{kept} |", span(*pause))?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
