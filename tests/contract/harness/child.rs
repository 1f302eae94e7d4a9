//! A client in a process of its own, to kill or freeze. It is this binary, running the same test.

use std::{env, io, time::Duration};

use redbaton::{Client, Token};
use redbaton_testkit::{Process, Route};

use super::{Kind, Site, Timing, failure, locks::Locks};

const ORDERS: &str = "REDBATON_CONTRACT_CHILD";

/// A process that waits for the scenario's lock, and holds it.
pub struct Child {
    pub process: Process,
    _route: Route,
}

impl Child {
    /// Of `timing`, the lease and the waiter timeout apply.
    pub fn spawn(site: &Site, timing: Timing) -> Self {
        let route = site.route();
        let (lease, waiter_timeout) = (timing.lease.as_millis(), timing.waiter_timeout.as_millis());
        let orders = format!("{} {lease} {waiter_timeout} {}", site.name, route.urls().join(" "));
        let process = Process::spawn(Process::test_command(site.name).env(ORDERS, orders));
        Self { process, _route: route }
    }

    /// Waits until the child holds the lock, and returns its token.
    pub fn await_hold(&self) -> Option<Token> {
        self.process.expect_line("holding").parse().ok()
    }

    /// Has the child check that its hold is lost, and that unlocking says so.
    pub fn expect_loss(&self) {
        self.process.send_line("");
        assert_eq!(self.process.expect_line("is_held"), "false");
        assert_eq!(self.process.expect_line("unlock"), "Lost");
    }
}

/// What this process is to do, if it is a child.
pub(super) fn orders() -> Option<String> {
    env::var(ORDERS).ok()
}

pub(super) async fn carry_out(orders: &str, kind: Kind) {
    let mut words = orders.split(' ');
    let name = words.next().unwrap();
    let mut duration = || Duration::from_millis(words.next().unwrap().parse().unwrap());
    let timing = Timing { lease: duration(), waiter_timeout: duration(), ..Timing::PATIENT };
    let locks = Locks::connect(kind, words.map(Client::builder).collect(), timing).await;

    let guard = locks.get(name).lock().await.unwrap();
    let token = kind.token(name, &guard).map(|token| token.to_string());
    println!("holding {}", token.unwrap_or_default());
    io::stdin().read_line(&mut String::new()).unwrap();
    println!("is_held {}", guard.is_held());
    println!("unlock {:?}", failure(guard.unlock().await));
}
