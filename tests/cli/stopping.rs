//! `run` never lets the command go on without the lock.

use std::fs;

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};

use crate::support::*;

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
    fn of(redbaton: Process) -> Self {
        let leader = pid_after(&redbaton, "leader");
        let worker = pid_after(&redbaton, "worker");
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
    let cli = CliWithServer::new();
    let job = Stubborn::of(cli.start("--lease 10 job", STUBBORN));
    assert_eq!(cli.call("unlock job --force").code, 0);
    job.redbaton.expect_line("got TERM");
    assert_eq!(job.redbaton.wait().code(), Some(75));
    eventually_blocking("the group is dead", || job.is_dead());
}

#[test]
fn a_holder_that_is_cut_off_stops_within_its_lease() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let job = Stubborn::of(Cli(proxy.url()).start("--lease 5 job", STUBBORN));
    proxy.silence(Direction::Both);
    job.assert_dies_before_a_successor_enters(&Cli(server.url()));
    assert_eq!(job.redbaton.wait().code(), Some(75));
    let said = job.redbaton.take_lines().join("\n");
    assert!(said.contains("got TERM") && said.contains("renewals fail"), "{said}");
}

#[test]
fn a_short_outage_does_not_stop_the_command() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let cli = Cli(server.url());
    let job = Cli(proxy.url()).hold("--lease 9 job");
    proxy.lose_replies();
    eventually_blocking("a renewal's reply is lost", || proxy.lost_replies() > 0);
    proxy.heal();
    let held_for = || cli.json("status job")["holders"][0]["held_for_ms"].as_u64().unwrap();
    eventually_blocking("the first lease passes", || held_for() > 9000);
    let_go(&job);
}

#[test]
fn the_group_dies_with_redbaton() {
    let cli = CliWithServer::new();
    let job = Stubborn::of(cli.start("--lease 1h job", STUBBORN));
    job.redbaton.kill();
    eventually_blocking("the group is dead", || job.is_dead());
    assert_eq!(cli.count("job", "holders"), 1);
}

#[test]
fn the_group_dies_within_the_lease_if_redbaton_is_frozen() {
    let cli = CliWithServer::new();
    let job = Stubborn::of(cli.start("--lease 5 job", STUBBORN));
    job.redbaton.freeze();
    job.assert_dies_before_a_successor_enters(&cli);
    job.redbaton.thaw();
    assert_eq!(job.redbaton.wait().code(), Some(75));
}

#[test]
fn the_command_is_stopped_if_the_watchdog_dies() {
    let server = Server::start();
    let job = Stubborn::of(Cli(server.url()).start("--lease 5 job", STUBBORN));
    let children = format!("/proc/{0}/task/{0}/children", job.redbaton.pid());
    let children = fs::read_to_string(children).unwrap();
    let watchdog = children.split_whitespace().find(|pid| {
        fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap().contains("\0watchdog\0")
    });
    signal(watchdog.unwrap().parse().unwrap(), Signal::SIGKILL);
    assert_eq!(job.redbaton.wait().code(), Some(75));
    eventually_blocking("the group is dead", || job.is_dead());
}

#[test]
fn a_terminated_job_keeps_the_lock_until_its_group_is_gone() {
    let cli = CliWithServer::new();
    let job = Stubborn::of(cli.start("--lease 10 job", STUBBORN));
    signal(job.redbaton.pid(), Signal::SIGTERM);
    job.assert_dies_before_a_successor_enters(&cli);
    assert_eq!(job.redbaton.wait().code(), Some(143));
}

/// Whom a signal is sent to.
#[derive(Clone, Copy, Debug)]
enum Recipient {
    Redbaton,
    /// As a terminal sends Ctrl-C.
    Group,
    Leader,
}

/// A script with this `trap`, whose worker outlives any signal and ends on a line of input. Returns
/// once the signal has ended the script.
fn signalled(cli: &Cli, trap: &str, sent: Signal, recipient: Recipient) -> Stubborn {
    let script = format!(
        r#"echo leader $$; {trap}; exec 3<&0
        sh -c 'trap "echo got TERM" TERM; trap "" HUP; echo worker $$
            until read line <&3; do sleep 0.01; done; echo finished' &
        wait"#
    );
    let job = Stubborn::of(cli.start("--lease 1h job", &script));
    match recipient {
        Recipient::Redbaton => signal(job.redbaton.pid(), sent),
        Recipient::Group => killpg(Pid::from_raw(job.leader.cast_signed()), sent).unwrap(),
        Recipient::Leader => signal(job.leader, sent),
    }
    eventually_blocking("the script is reaped", || state(job.leader).is_none());
    job
}

#[test]
fn a_script_that_exits_on_a_signal_keeps_the_lock_until_its_worker_has_stopped() {
    let cli = CliWithServer::new();
    for (trap, sent, recipient, code) in [
        ("trap 'exit 143' TERM", Signal::SIGTERM, Recipient::Redbaton, 143),
        ("trap 'exit 0' TERM", Signal::SIGTERM, Recipient::Redbaton, 0),
        ("trap 'exit 1' HUP", Signal::SIGHUP, Recipient::Redbaton, 1),
        ("trap 'exit 1' INT", Signal::SIGINT, Recipient::Group, 1),
        ("trap 'exit 143' TERM", Signal::SIGTERM, Recipient::Leader, 143),
    ] {
        let job = signalled(&cli, trap, sent, recipient);
        assert_eq!(cli.call("run -w 0.2 job true").code, 1, "{trap} {recipient:?}");
        job.redbaton.expect_line("got TERM");
        job.redbaton.send_line("");
        job.redbaton.expect_line("finished");
        assert_eq!(job.redbaton.wait().code(), Some(code));
        assert_eq!(cli.count("job", "holders"), 0);
    }
}

#[test]
fn one_term_reaches_a_worker_once() {
    let cli = CliWithServer::new();
    // The script ends only once the worker has handled the first, or two would merge into one.
    let trap = "trap 'read line; trap - TERM; kill $$' TERM";
    let script = format!(
        r#"{trap}; sh -c 'trap "echo got TERM" TERM; trap "echo finished; exit" USR1; echo worker $$
            while :; do sleep 0.05 & wait; done' & wait"#
    );
    let job = cli.start("--lease 1h job", &script);
    let worker = pid_after(&job, "worker");
    signal(job.pid(), Signal::SIGTERM);
    job.expect_line("got TERM");

    job.send_line("");

    assert_eq!(cli.call("run -w 0.5 job true").code, 1);
    assert!(!job.take_lines().contains(&"got TERM".into()));
    // Signals are still passed on while the rest of the group stops.
    signal(job.pid(), Signal::SIGUSR1);
    job.expect_line("finished");
    assert_eq!(job.wait().code(), Some(143));
    assert!(is_dead(worker));
}

#[test]
fn a_command_that_reloads_on_hup_may_still_leave_a_daemon() {
    let server = Server::start();
    let script = "trap '' HUP; (sleep 60 & echo daemon $!); read line";
    let job = Cli(server.url()).start("job", script);
    let daemon = pid_after(&job, "daemon");
    signal(job.pid(), Signal::SIGHUP);
    let_go(&job);
    assert!(!is_dead(daemon));
    signal(daemon, Signal::SIGKILL);
}
