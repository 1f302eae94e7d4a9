//! `run` on a host that sleeps.

use crate::support::*;

/// A job with a lease of an hour, on a host whose suspends the test decides.
struct Sleeper {
    redbaton: Process,
    command: u32,
    suspend: Suspend,
}

impl Sleeper {
    fn start(cli: &Cli) -> Self {
        let mut command = cli.command(BINARY);
        let suspend = Suspend::apply(&mut command);
        let redbaton =
            Process::spawn(command.args(["run", "--lease", "1h", "job", "sh", "-c", HOLD]));
        let command = pid_after(&redbaton, "running");
        Self { redbaton, command, suspend }
    }
}

#[test]
fn the_watchdog_kills_the_command_after_a_suspend_past_the_lease() {
    let server = Server::start();
    let job = Sleeper::start(&Cli(server.url()));
    job.redbaton.freeze();

    job.suspend.set_seconds(7200);

    eventually_blocking("the command is dead", || is_dead(job.command));
    job.redbaton.thaw();
    assert_eq!(job.redbaton.wait().code(), Some(75));
}

#[test]
fn redbaton_does_not_postpone_the_deadline_by_the_time_asleep() {
    let cli = CliWithServer::new();
    let job = Sleeper::start(&cli);
    cli.server.freeze();

    // Each is shorter than the lease, and `redbaton` runs between them.
    job.suspend.set_seconds(2400);
    assert_eq!(cli.call("run -n job true").code, 69);
    assert!(!is_dead(job.command));
    job.suspend.set_seconds(4800);

    assert_eq!(job.redbaton.wait().code(), Some(75));
    assert!(is_dead(job.command));
}

#[test]
fn a_suspend_within_the_lease_does_not_stop_the_command() {
    let cli = CliWithServer::new();
    let job = Sleeper::start(&cli);

    job.suspend.set_seconds(600);

    assert_eq!(cli.call("run -w 1.2 job true").code, 1);
    let_go(&job.redbaton);
}
