//! Durations as people type and read them.

use std::time::Duration;

use redbaton::Config;

/// A bare number is seconds, as for flock and sleep.
pub fn parse(text: &str) -> Result<Duration, String> {
    let duration = match text.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).map_err(|error| error.to_string()),
        Err(_) => Config::parse_duration(text).map_err(|error| error.to_string()),
    };
    duration.map_err(|why| format!("{why}. Seconds need no unit, such as 5, 0.5"))
}

/// Two units at most: `850ms`, `4.2s`, `3m07s`, `2h05m`, `1d03h`.
pub fn brief(duration: Duration) -> String {
    let seconds = duration.as_secs();
    match seconds {
        0 => format!("{}ms", duration.as_millis()),
        1..60 => format!("{seconds}.{}s", duration.subsec_millis() / 100),
        60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        3600..86400 => format!("{}h{:02}m", seconds / 3600, seconds % 3600 / 60),
        _ => format!("{}d{:02}h", seconds / 86400, seconds % 86400 / 3600),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_people_type() {
        for (millis, forms) in [
            (0, &["0", "0s"][..]),
            (500, &["0.5", ".5", "500ms", "0.5s", " 0.5\r\n"]),
            (5000, &["5", "5.", "5s", "5 s", "5S", "5sec", "5 seconds"]),
            (120_000, &["120", "2m", "2min", "2 minutes"]),
            (5_400_000, &["1h30m", "1h 30m", "1.5h"]),
        ] {
            for form in forms {
                assert_eq!(parse(form), Ok(Duration::from_millis(millis)), "{form:?}");
            }
        }
        for form in ["", "-1", "-1s", "nan", "inf", "1e99", "0,5", "soon", "5x", "1m30", "2M"] {
            assert!(parse(form).is_err(), "{form:?}");
        }
    }

    #[test]
    fn shows_two_units_at_most() {
        let shown = [850, 4250, 59_999, 187_000, 7_500_000, 97_200_000]
            .map(|millis| brief(Duration::from_millis(millis)));
        assert_eq!(shown, ["850ms", "4.2s", "59.9s", "3m07s", "2h05m", "1d03h"]);
    }
}
