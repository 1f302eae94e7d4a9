//! A holder whose host sleeps. The holder is this binary, running the same test.

use std::{env, future::pending, io, time::Instant};

use redbaton::{Guard, Loss};

use crate::common::*;

const URL: &str = "REDBATON_SLEEPER_URL";

/// Runs `on_waking` in a process that holds a lock for [`NEVER`], and has just slept for `seconds`.
fn sleep_while_holding(test: &str, seconds: usize, on_waking: impl AsyncFnOnce(Guard)) {
    if let Ok(url) = env::var(URL) {
        return run(async {
            let guard = connect(&url).await.mutex("x").lock().fixed_lease(NEVER).await.unwrap();
            println!("holding");
            io::stdin().read_line(&mut String::new()).unwrap();
            on_waking(guard).await;
        });
    }
    let server = Server::start();
    let mut command = Process::test_command(&format!("suspend::{test}"));
    let suspend = Suspend::apply(command.env(URL, server.url()));
    let holder = Process::spawn(&mut command);
    holder.expect_line("holding");
    suspend.set_seconds(seconds);
    holder.send_line("");
    assert!(holder.wait().success());
}

#[test]
fn a_hold_is_lost_at_once_on_waking_past_its_lease() {
    sleep_while_holding("a_hold_is_lost_at_once_on_waking_past_its_lease", 7200, async |guard| {
        assert_eq!(guard.loss(), Some(Loss::Expired));
        assert!(guard.valid_until() < Instant::now());
    });
}

#[test]
fn work_is_stopped_when_the_rest_of_the_lease_has_passed() {
    // The lease ends about 2 s after waking, when its timer still has most of an hour to run.
    let seconds = NEVER.as_secs() as usize * 99 / 100 - 2;
    let test = "work_is_stopped_when_the_rest_of_the_lease_has_passed";
    sleep_while_holding(test, seconds, async |guard| {
        assert!(guard.valid_until() < Instant::now() + SHORT);
        assert_eq!(guard.run(pending::<()>()).await.unwrap_err().loss(), Some(Loss::Expired));
    });
}

#[test]
fn a_short_sleep_costs_no_hold_and_no_call() {
    sleep_while_holding("a_short_sleep_costs_no_hold_and_no_call", 600, async |guard| {
        guard.extend(NEVER).await.unwrap();
        assert!(guard.valid_until() > Instant::now() + NEVER * 9 / 10);
        assert!(guard.valid_until() < Instant::now() + NEVER);
        guard.unlock().await.unwrap();
    });
}
