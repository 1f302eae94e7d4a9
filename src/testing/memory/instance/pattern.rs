//! The patterns of `SCAN`, `PSUBSCRIBE` and `CONFIG GET`, without classes in brackets.

use super::{
    failure::{Failure, Result},
    resp::Bytes,
};

/// Refuses a pattern that [`matches`] would get wrong.
pub(super) fn check(pattern: &Bytes) -> Result<()> {
    let mut bytes = pattern.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'[' => return Err(Failure::unsupported("the pattern", pattern)),
            _ => {}
        }
    }
    Ok(())
}

pub(super) fn matches(mut pattern: &[u8], mut text: &[u8]) -> bool {
    let mut after_star = None;
    loop {
        (pattern, text) = match (pattern, text) {
            ([], []) => return true,
            ([b'*', rest @ ..], _) => *after_star.insert((rest, text)),
            ([b'?', rest @ ..], [_, tail @ ..]) => (rest, tail),
            ([b'\\', wanted, rest @ ..], [found, tail @ ..]) if wanted == found => (rest, tail),
            ([wanted, rest @ ..], [found, tail @ ..])
                if wanted == found && (*wanted != b'\\' || rest.is_empty()) =>
            {
                (rest, tail)
            }
            _ => match after_star {
                Some((rest, [_, tail @ ..])) => *after_star.insert((rest, tail)),
                _ => return false,
            },
        };
    }
}
