//! Writing text that others chose, to what may be a terminal or a closed pipe.

use std::{
    fmt::Display,
    io::{self, Write},
};

use nix::sys::signal::Signal;

use crate::failure::{Exit, Failure};

/// Whether a terminal would act on it: a control, a line break or a change of direction.
pub fn is_unprintable(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` with such characters spelled out, as `\n` or `\u{1b}`.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unprintable(character) {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// A message as this program's own line, among its child's.
pub fn remark(message: impl Display) -> String {
    format!("redbaton: {}", printable(&message.to_string()))
}

pub fn note(message: impl Display) {
    to_stderr(&remark(message));
}

/// Unlike `eprintln!`, this survives a terminal that has hung up.
pub fn to_stderr(line: &str) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// Prints lines that are already safe.
pub fn print(lines: &str) -> Result<(), Failure> {
    writeln!(io::stdout(), "{lines}").map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::silent(Exit::signalled(Signal::SIGPIPE)),
        _ => Failure::new(Exit::OUTPUT, format_args!("cannot write the output: {error}")),
    })
}
