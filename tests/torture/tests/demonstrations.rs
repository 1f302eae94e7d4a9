//! The checker catches locks that are known to break, and passes the same lock without its flaw.

use std::process::Command;

/// Runs the suite, which must succeed, and gives its output.
fn torture(arguments: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_torture")).args(arguments).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{text}{}", String::from_utf8_lossy(&output.stderr));
    text
}

#[test]
fn a_lock_that_deletes_without_checking_its_owner_is_caught() {
    assert!(torture(&["demonstrate", "unchecked-delete"]).contains("caught: two holders"));
}

#[test]
fn a_lock_that_ignores_its_expiry_is_caught() {
    assert!(torture(&["demonstrate", "ignored-expiry"]).contains("caught: two holders"));
}

#[mark::slow]
fn a_failover_that_loses_an_unacknowledged_lock_is_caught() {
    assert!(torture(&["demonstrate", "lost-failover"]).contains("caught: two holders"));
}

#[test]
fn the_same_lock_without_a_flaw_passes() {
    assert!(
        torture(&["--kind=textbook", "--regime=safe", "--duration=2s", "--grants=10"])
            .contains("No violation")
    );
}
