//! Exit statuses, and the failures that lead to them.

use std::{fmt::Display, io, process::ExitCode};

use nix::sys::signal::Signal;
use redbaton::ErrorKind;

use crate::output;

/// An exit status. Those from 64 on are from sysexits.h, like flock's.
#[derive(Clone, Copy, PartialEq)]
pub struct Exit(pub u8);

impl Exit {
    pub const SUCCESS: Self = Self(0);
    pub const PROBLEM_FOUND: Self = Self(1);
    pub const USAGE: Self = Self(64);
    pub const CONFLICT: Self = Self(65);
    pub const NO_INPUT: Self = Self(66);
    pub const UNAVAILABLE: Self = Self(69);
    pub const SYSTEM: Self = Self(71);
    pub const OUTPUT: Self = Self(74);
    pub const LOST: Self = Self(75);
    pub const SERVER: Self = Self(76);
    pub const DENIED: Self = Self(77);

    /// As a shell reports a death by this signal.
    pub fn signalled(signal: Signal) -> Self {
        Self(128 + signal as u8)
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        exit.0.into()
    }
}

pub struct Failure {
    exit: Exit,
    /// Safe for a terminal.
    text: Option<String>,
}

impl Failure {
    pub fn new(exit: Exit, message: impl Display) -> Self {
        Self::verbatim(exit, output::remark(message))
    }

    pub fn verbatim(exit: Exit, text: String) -> Self {
        Self { exit, text: Some(text) }
    }

    pub fn silent(exit: Exit) -> Self {
        Self { exit, text: None }
    }

    pub fn report(self) -> Exit {
        if let Some(text) = self.text {
            output::to_stderr(&text);
        }
        self.exit
    }
}

impl From<redbaton::Error> for Failure {
    fn from(error: redbaton::Error) -> Self {
        let source = std::error::Error::source(&error);
        let exit = match error.kind() {
            ErrorKind::InvalidInput if source.is_some_and(|it| it.is::<io::Error>()) => {
                Exit::NO_INPUT
            }
            ErrorKind::InvalidInput => Exit::USAGE,
            ErrorKind::Conflict => Exit::CONFLICT,
            ErrorKind::Unavailable | ErrorKind::NoQuorum | ErrorKind::NotReplicated => {
                Exit::UNAVAILABLE
            }
            ErrorKind::Lost => Exit::LOST,
            ErrorKind::Denied => Exit::DENIED,
            _ => Exit::SERVER,
        };
        match source.filter(|source| !error.to_string().contains(&source.to_string())) {
            Some(source) => Self::new(exit, format_args!("{error}: {source}")),
            None => Self::new(exit, error),
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::new(Exit::SYSTEM, error)
    }
}

impl From<nix::Error> for Failure {
    fn from(error: nix::Error) -> Self {
        io::Error::from(error).into()
    }
}
