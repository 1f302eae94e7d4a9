//! Patterns for names.

use super::error::{Error, Result};

/// Room for the longest name with every character escaped.
const MAX_PATTERN_BYTES: usize = 4096;

/// `*` is any text, `?` is one character, and `\` makes the next character literal.
#[derive(Debug)]
pub(crate) struct Glob(Vec<Piece>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Piece {
    Literal(char),
    One,
    Any,
}

impl Glob {
    pub fn parse(pattern: &str) -> Result<Self> {
        if pattern.is_empty() {
            return Err(Error::invalid("the pattern is empty: \"*\" matches every name"));
        }
        super::options::check_length("the pattern", pattern, MAX_PATTERN_BYTES)?;
        let mut characters = pattern.chars();
        let mut pieces = Vec::new();
        while let Some(character) = characters.next() {
            pieces.push(match character {
                '*' => Piece::Any,
                '?' => Piece::One,
                '\\' => Piece::Literal(characters.next().ok_or_else(|| {
                    Error::invalid(format!("the pattern {pattern:?} ends in a lone backslash"))
                })?),
                other => Piece::Literal(other),
            });
        }
        Ok(Self(pieces))
    }

    /// The text that every match starts with.
    pub fn start(&self) -> String {
        let literal = |piece: &Piece| match piece {
            Piece::Literal(character) => Some(*character),
            Piece::One | Piece::Any => None,
        };
        self.0.iter().map_while(literal).collect()
    }

    /// Only the latest `*` is ever widened, so the time is at most the product of the two lengths.
    pub fn matches(&self, name: &str) -> bool {
        let mut pieces = self.0.iter();
        let mut text = name.chars();
        let mut after_star = None;
        loop {
            let piece = pieces.next();
            if piece == Some(&Piece::Any) {
                after_star = Some((pieces.clone(), text.clone()));
                continue;
            }
            match (piece, text.next()) {
                (None, None) => return true,
                (Some(Piece::One), Some(_)) => {}
                (Some(Piece::Literal(wanted)), Some(found)) if *wanted == found => {}
                _ => {
                    let Some((rest, from)) = &mut after_star else { return false };
                    if from.next().is_none() {
                        return false;
                    }
                    (pieces, text) = (rest.clone(), from.clone());
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn by_definition(pieces: &[Piece], name: &[char]) -> bool {
        match (pieces.split_first(), name.split_first()) {
            (Some((Piece::Any, rest)), _) => {
                (0..=name.len()).any(|skipped| by_definition(rest, &name[skipped..]))
            }
            (Some((piece, rest)), Some((first, name))) => {
                [Piece::One, Piece::Literal(*first)].contains(piece) && by_definition(rest, name)
            }
            (piece, first) => piece.is_none() && first.is_none(),
        }
    }

    proptest! {
        #[test]
        fn matching_follows_the_definition(pattern in "[a語*?]{1,6}", name in "[a語]{0,7}") {
            let glob = Glob::parse(&pattern).unwrap();
            let characters = Vec::from_iter(name.chars());
            prop_assert_eq!(glob.matches(&name), by_definition(&glob.0, &characters));
            prop_assert!(!glob.matches(&name) || name.starts_with(&glob.start()));
        }
    }
}
