//! `run` never lets the command go on without the lock.

use std::fs;

use nix::sys::signal::Signal;
use redbaton_testkit::{Direction, Process, Proxy, Server, eventually_blocking};

use crate::support::{Cli, HOLD, is_dead, pid_after, signal};

/// A command with a child of its own, which notes `SIGTERM` and carries on.
const STUBBORN: &str = r#"echo leader $$
    sh -c 'trap "echo got TERM" TERM; echo worker $$; for i in $(seq 900); do sleep 0.1 & wait; done' &
    wait"#;

struct Stubborn {
    redbaton: Process,
    leader: u32,
    worker: u32,
}

impl Stubborn {
    fn start(cli: &Cli, options: &str) -> Self {
        let redbaton = cli.start(options, STUBBORN);
        let (leader, worker) = (pid_after(&redbaton, "leader"), pid_after(&redbaton, "worker"));
        Self { redbaton, leader, worker }
    }

    fn is_dead(&self) -> bool {
        is_dead(self.leader) && is_dead(self.worker)
    }

    fn assert_dies_before_a_successor_enters(&self, cli: &Cli) {
        let successor = cli.start("job", HOLD);
        successor.expect_line("running");
        assert!(self.is_dead());
    }
}

#[test]
fn a_forced_unlock_brings_term_then_kill() {
    let server = Server::start();
    let cli = Cli(server.url());
    let job = Stubborn::start(&cli, "--lease 10 job");
    assert_eq!(cli.call("unlock job --force").code, 0);
    job.redbaton.expect_line("got TERM");
    assert_eq!(job.redbaton.wait().code(), Some(75));
    eventually_blocking("the group is dead", || job.is_dead());
}

#[test]
fn a_holder_that_is_cut_off_stops_within_its_lease() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let job = Stubborn::start(&Cli(proxy.url()), "--lease 5 job");
    proxy.silence(Direction::Both);
    job.assert_dies_before_a_successor_enters(&Cli(server.url()));
    assert_eq!(job.redbaton.wait().code(), Some(75));
    let said = job.redbaton.take_lines().join("\n");
    assert!(said.contains("got TERM") && said.contains("renewals fail"), "{said}");
}

#[test]
fn a_short_outage_does_not_stop_the_command() {
    let server = Server::start();
    let (proxy, cli) = (Proxy::start(&server), Cli(server.url()));
    let job = Cli(proxy.url()).hold("--lease 9 job");
    proxy.lose_replies();
    eventually_blocking("a renewal's reply is lost", || proxy.lost_replies() > 0);
    proxy.heal();
    let held_for = || cli.json("status job")["holders"][0]["held_for_ms"].as_u64().unwrap();
    eventually_blocking("the first lease passes", || held_for() > 9000);
    job.send_line("");
    assert_eq!(job.wait().code(), Some(0));
}

#[test]
fn the_group_dies_with_redbaton() {
    let server = Server::start();
    let cli = Cli(server.url());
    let job = Stubborn::start(&cli, "--lease 1h job");
    job.redbaton.kill();
    eventually_blocking("the group is dead", || job.is_dead());
    assert_eq!(cli.count("job", "holders"), 1);
}

#[test]
fn the_group_dies_within_the_lease_if_redbaton_is_frozen() {
    let server = Server::start();
    let cli = Cli(server.url());
    let job = Stubborn::start(&cli, "--lease 5 job");
    job.redbaton.freeze();
    job.assert_dies_before_a_successor_enters(&cli);
    job.redbaton.thaw();
    assert_eq!(job.redbaton.wait().code(), Some(75));
}

#[test]
fn the_command_is_stopped_if_the_watchdog_dies() {
    let server = Server::start();
    let job = Stubborn::start(&Cli(server.url()), "--lease 5 job");
    let children = format!("/proc/{0}/task/{0}/children", job.redbaton.pid());
    let children = fs::read_to_string(children).unwrap();
    let mut children = children.split_whitespace().map(|pid| pid.parse().unwrap());
    signal(children.find(|pid| *pid != job.leader).unwrap(), Signal::SIGKILL);
    assert_eq!(job.redbaton.wait().code(), Some(75));
    eventually_blocking("the group is dead", || job.is_dead());
}

#[test]
fn a_terminated_job_keeps_the_lock_until_its_group_is_gone() {
    let server = Server::start();
    let cli = Cli(server.url());
    let job = Stubborn::start(&cli, "--lease 10 job");
    signal(job.redbaton.pid(), Signal::SIGTERM);
    job.assert_dies_before_a_successor_enters(&cli);
    assert_eq!(job.redbaton.wait().code(), Some(143));
}
