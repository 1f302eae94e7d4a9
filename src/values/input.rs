//! Settings as people type them, and as env files and secret stores deliver them.

use std::time::Duration;

pub(crate) const A_DURATION: &str = "a duration with a unit, such as 250ms, 30s or 1h 30m";

/// Drops the spaces, line ends and byte-order mark that files and copying leave around a value.
pub(crate) fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}'))
}

/// [`trim`], and drops one pair of quotes, which a container's env file passes on as they stand.
pub(crate) fn unquote(text: &str) -> &str {
    let text = trim(text);
    for quote in ['"', '\''] {
        if let Some(inside) = text.strip_prefix(quote).and_then(|rest| rest.strip_suffix(quote))
            && !inside.contains(quote)
        {
            return trim(inside);
        }
    }
    text
}

/// Refuses a prefix that has more in it than was meant.
///
/// It is not put right in silence: clients that are already running may have it in their keys as it
/// stands, and would then not exclude this one.
pub(crate) fn check_prefix(prefix: &str) -> Result<(), String> {
    const QUOTES: [char; 7] = ['"', '\'', '`', '“', '”', '‘', '’'];
    let stray = if prefix != trim(prefix) || prefix.contains(['\r', '\n']) {
        "a stray space or line break"
    } else if prefix.starts_with(QUOTES) || prefix.ends_with(QUOTES) {
        "a quote"
    } else if prefix.contains(" #") || prefix.contains("\t#") {
        "a comment"
    } else {
        return Ok(());
    };
    Err(format!("the prefix {prefix:?} has {stray}, which would be part of every key: remove it"))
}

/// A number and its unit: `1h 30m` has two.
struct Term<'a> {
    number: &'a str,
    unit: &'a str,
}

/// A bare number is refused, as some mean seconds and some milliseconds.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = trim(text);
    if text.eq_ignore_ascii_case("forever") {
        return Ok(Duration::MAX);
    }
    let malformed = || format!("{text:?} is not {A_DURATION}");
    let too_long = || format!("{text:?} is too long a duration");
    let terms = terms(text);
    // humantime would read `1 30m` as 130 minutes.
    if terms.is_empty() || terms.iter().any(|term| term.number.contains(char::is_whitespace)) {
        return Err(malformed());
    }
    let mut total = Duration::ZERO;
    for (index, Term { number, unit }) in terms.iter().enumerate() {
        // Only its place in `1H30M` or `1M30S` tells that `M` is not humantime's month.
        let follows_hours = index > 0 && terms[index - 1].unit.starts_with(['h', 'H']);
        let precedes_seconds =
            terms.get(index + 1).is_some_and(|it| it.unit.starts_with(['s', 'S']));
        if *unit == "M" && !follows_hours && !precedes_seconds {
            return Err(format!(
                "M in {text:?} could mean minutes or months: write {number}m, or a number of days"
            ));
        }
        // One term at a time, since humantime's own sum can panic.
        let span = humantime::parse_duration(&format!("{number}{}", unit.to_lowercase()));
        total = total.checked_add(span.map_err(|_| malformed())?).ok_or_else(too_long)?;
    }
    Ok(total)
}

fn terms(mut text: &str) -> Vec<Term<'_>> {
    let mut terms = Vec::new();
    while !text.is_empty() {
        let (number, rest) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        text = rest.trim_start_matches(char::is_alphabetic);
        terms.push(Term { number: number.trim(), unit: &rest[..rest.len() - text.len()] });
    }
    terms
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_capital_m_is_minutes_only_beside_hours_or_seconds() {
        for (text, seconds) in [("1H30M", 5400), ("1M 30S", 90), ("2MIN", 120), ("3000MS", 3)] {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(seconds)), "{text}");
        }
        for text in ["1M", "1 M", "1M 2d", "1M 2h", "1y 1M"] {
            assert!(parse_duration(text).unwrap_err().contains("minutes or months"), "{text}");
        }
    }

    #[test]
    fn digits_with_a_gap_are_not_joined() {
        assert!(parse_duration("1 30m").is_err());
    }

    proptest! {
        #[test]
        fn no_duration_panics(text in r"((18446744073709551615|1000|0\.5|1|\PC) ?(s|ms|ns|m|M|µs|y)? ?){0,4}") {
            if let Err(why) = parse_duration(&text) {
                prop_assert!(why.contains("duration") || why.contains("months"));
            }
        }
    }
}
