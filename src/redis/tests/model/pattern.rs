//! A line that a script should give. In a few places the protocol allows more than one word.

use std::fmt::Debug;

use proptest::{prop_assert, test_runner::TestCaseResult};

/// Whether `line` has the pattern's words, where `3..=7` stands for any such number and `a|b` for either.
fn matches(pattern: &str, line: &str) -> bool {
    let fits = |(wanted, word): (&str, &str)| match wanted.split_once("..=") {
        Some((least, most)) => word
            .parse()
            .is_ok_and(|n: u64| least.parse::<u64>().unwrap() <= n && n <= most.parse().unwrap()),
        None => wanted.split('|').any(|choice| choice == word),
    };
    pattern.split(' ').count() == line.split(' ').count()
        && pattern.split(' ').zip(line.split(' ')).all(fits)
}

pub fn check_lines(source: impl Debug, lines: &[String], patterns: &[String]) -> TestCaseResult {
    let all_match = patterns.len() == lines.len()
        && patterns.iter().zip(lines).all(|(pattern, line)| matches(pattern, line));
    prop_assert!(all_match, "{source:?} gave {lines:?}, not {patterns:?}");
    Ok(())
}
