//! The options of `run` that scheduled jobs use.

use std::time::Duration;

use redbaton::Client;

use crate::support::*;

#[test]
fn only_a_success_counts_for_the_period() {
    let cli = CliWithServer::new();
    let call = |command: &str| cli.call(&format!("run -v --once-per 30d job {command}"));
    assert_eq!(call("false").code, 1);
    cli.hold("--once-per 30d --lease 1s job").kill();
    let running = cli.hold("--once-per 30d job");
    cli.call("run -nv -E 9 --once-per 30d job true").assert_fails(9, "busy");

    let_go(&running);
    let skipped = call("echo again");
    assert_eq!((skipped.code, &*skipped.stdout), (0, ""));
    assert!(skipped.stderr.contains("already run"), "{skipped:?}");
}

#[test]
fn the_minimum_hold_is_not_kept_for_a_command_that_never_started_or_may_fail() {
    let cli = CliWithServer::new();
    let is_kept = |name: &str, words: &str, code: i32| {
        assert_eq!(cli.call(&format!("run --min-hold 1h {words}")).code, code);
        cli.count(name, "holders") == 1
    };
    assert!(!is_kept("a", "a no-such-program", 69));
    assert!(!is_kept("b", "--release-on-failure b false", 1));
    assert!(is_kept("c", "--release-on-failure c true", 0));
    assert!(is_kept("d", "d false", 1));
    assert_eq!(cli.start("--min-hold 1h e", "exit 127").wait().code(), Some(127));
    assert_eq!(cli.count("e", "holders"), 1);
}

#[test]
fn a_command_is_stopped_at_its_max_hold() {
    let cli = CliWithServer::new();
    let hung = cli.start("--max-hold 1s job", HOLD);

    assert_eq!(hung.wait().code(), Some(75));

    assert_eq!(cli.count("job", "holders"), 0);
}

#[test]
fn verbose_says_who_has_the_lock() {
    let cli = CliWithServer::new();
    let holder = cli.hold("--label nightly job");
    let names_holder = |text: &str| {
        assert!(text.contains("nightly") && text.contains(&holder.pid().to_string()), "{text}");
    };

    names_holder(&cli.call("run -nv job true").stderr);
    names_holder(&cli.start("-v job", HOLD).expect_line("redbaton: waiting for job"));

    assert_eq!(cli.call("run -n job true").stderr, "");
}

#[test]
fn each_key_runs_once_until_it_is_reset() {
    let cli = CliWithServer::new();
    let runs = |key: &str| {
        let outcome = cli.call(&format!("run --once-key {key} job echo ran"));
        assert_eq!(outcome.code, 0, "{outcome:?}");
        outcome.stdout == "ran\n"
    };
    assert_eq!(["b", "a", "b", "a"].map(runs), [true, true, false, false]);
    cli.call("unlock --force job").assert_fails(65, "redbaton reset");
    assert!(cli.call("status job").stdout.contains(" forever "));

    assert_eq!(cli.json("reset job --once-key a")["reset"], true);
    assert_eq!(cli.json("reset job --once-key c")["reset"], false);
    assert_eq!(["a", "b"].map(runs), [true, false]);
    assert_eq!(cli.call("reset job").stdout, "reset job\n");
    assert_eq!(cli.call("reset job").stdout, "job had nothing to reset\n");
    assert_eq!(["a", "b"].map(runs), [true, true]);

    assert_eq!(cli.call("run --once-key a --remember 1h brief true").code, 0);
    assert!(cli.json("status brief")["done_for_ms"].as_u64() <= Some(3_600_000));
    cli.call_with(&["run", "--once-key", "", "job", "true"]).assert_fails(64, "empty");
    cli.call("run --once-key a --once-per 1d job true").assert_fails(64, "cannot be used");
    cli.call("run --remember 1d job true").assert_fails(64, "--once-key");
    let _holder = cli.hold("lock");
    cli.call("reset lock").assert_fails(65, "is a lock");
}

#[tokio::test]
async fn a_rate_limiter_is_reset_and_has_a_status_when_full() {
    let cli = CliWithServer::new();
    let client = Client::connect(cli.server.url()).await.unwrap();
    let limiter = client.rate_limiter("api", 5, Duration::from_secs(3600));
    limiter.acquire_many(5).await.unwrap();
    cli.call("unlock --force api").assert_fails(65, "redbaton reset");

    assert_eq!(cli.call("reset api").code, 0);

    assert_eq!(cli.json("status api")["count"], 5);
    assert!(limiter.try_acquire_many(5).await.unwrap().is_admitted());
}
