//! The checker catches locks that are known to break, and passes the same lock without its flaw.

use std::process::Command;
use test_case::test_case;

/// Runs the suite, which must succeed, and gives its output.
fn torture(arguments: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_torture")).args(arguments).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{text}{}", String::from_utf8_lossy(&output.stderr));
    text
}

#[test_case("unchecked-delete")]
#[test_case("ignored-expiry")]
#[test_case("lost-failover" => ignore["slow: run by scripts/test --all"] ())]
fn two_holders_are_caught(demonstration: &str) {
    assert!(torture(&["demonstrate", demonstration]).contains("caught: two holders"));
}

#[test]
fn the_same_lock_without_a_flaw_passes() {
    assert!(
        torture(&["--kind=textbook", "--regime=safe", "--duration=2s", "--grants=10"])
            .contains("No violation")
    );
}
