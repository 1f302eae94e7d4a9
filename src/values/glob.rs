//! Patterns for names.

use regex_lite::Regex;

use super::error::{Error, Result};

/// Room for the longest name with every character escaped.
const MAX_PATTERN_BYTES: usize = 4096;

/// `*` is any text, `?` is one character, and `\` makes the next character literal.
#[derive(Debug)]
pub(crate) struct Glob {
    /// The text that every match begins with.
    pub start: String,
    regex: Regex,
}

impl Glob {
    pub fn parse(pattern: &str) -> Result<Self> {
        if pattern.is_empty() {
            return Err(Error::invalid("the pattern is empty: \"*\" matches every name"));
        }
        super::options::check_length("the pattern", pattern, MAX_PATTERN_BYTES)?;
        let mut characters = pattern.chars();
        let mut start = String::new();
        let mut is_at_start = true;
        // With `s`, a wildcard also matches a line break, which a name may hold.
        let mut regex = String::from("(?s)^");
        while let Some(character) = characters.next() {
            let literal = match character {
                '*' | '?' => {
                    regex += if character == '*' { ".*" } else { "." };
                    is_at_start = false;
                    continue;
                }
                '\\' => characters.next().ok_or_else(|| {
                    Error::invalid(format!("the pattern {pattern:?} ends in a lone backslash"))
                })?,
                other => other,
            };
            regex += &regex_lite::escape(&literal.to_string());
            if is_at_start {
                start.push(literal);
            }
        }
        let regex = Regex::new(&(regex + "$")).map_err(|why| Error::invalid(why.to_string()))?;
        Ok(Self { start, regex })
    }

    pub fn matches(&self, name: &str) -> bool {
        self.regex.is_match(name)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn by_definition(pattern: &[char], name: &[char]) -> bool {
        match (pattern, name) {
            (['*', rest @ ..], _) => (0..=name.len()).any(|at| by_definition(rest, &name[at..])),
            (['?', rest @ ..], [_, name @ ..]) => by_definition(rest, name),
            (['\\', wanted, rest @ ..] | [wanted, rest @ ..], [first, name @ ..]) => {
                wanted == first && by_definition(rest, name)
            }
            _ => pattern.is_empty() && name.is_empty(),
        }
    }

    proptest! {
        #[test]
        fn matching_follows_the_definition(pattern in r"([a語.\[\n]|[*?]|\\[a*]){1,4}", name in r"[a語.\[\n*]{0,4}") {
            let glob = Glob::parse(&pattern).unwrap();
            let expected = by_definition(&Vec::from_iter(pattern.chars()), &Vec::from_iter(name.chars()));
            prop_assert_eq!(glob.matches(&name), expected);
            prop_assert!(!expected || name.starts_with(&glob.start));
        }
    }

    #[test]
    fn the_longest_pattern_is_taken() {
        assert!(Glob::parse(&"*".repeat(MAX_PATTERN_BYTES)).unwrap().matches("name"));
    }
}
