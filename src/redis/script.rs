//! Declaring a script: its file, its named arguments and its reply.

use std::{sync::LazyLock, time::Duration};

use smallvec::SmallVec;
use uuid::Uuid;

use super::{
    linker::{Library, link},
    reply::FromReply,
};
use crate::{
    store::MinHold,
    transport::Script,
    values::{ClaimId, Mode, Token},
};

/// Room for those of a usual acquire, in the largest block that `malloc` frees without a lock.
const CAPACITY: usize = 120;
/// As many as any script takes that is called often.
const MOST: usize = 10;

/// The arguments of one call of a script. [`script!`] implements it.
pub(crate) trait ScriptCall: Sync {
    type Reply: FromReply;

    fn procedure() -> &'static Procedure;

    fn args(&self) -> Args;
}

/// A linked script. It takes a batch, as `lua/lib/call.lua` describes.
pub(crate) struct Procedure {
    pub name: &'static str,
    pub script: LazyLock<Script>,
    pub declares: Declares,
    /// Whether it writes what a failover must not lose, and so waits for the client's `replicas`.
    pub is_replicated: bool,
}

/// The keys that an operation declares.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Declares {
    Record,
    BothKeys,
    /// Both of a lock's keys, and the mark of the job that runs under it.
    JobKeys,
}

/// Declares the arguments of `lua/<path>.lua`, in the order and under the names of its parameters.
/// It is linked with the usual library, unless it runs `with` another.
macro_rules! script {
    (
        $(#[$meta:meta])*
        $vis:vis struct $name:ident $(<$life:lifetime>)? { $($field:ident: $type:ty),* $(,)? }
        runs $path:literal $(with $library:ident)? on $declares:ident $(and $replicas:ident)? -> $reply:ty;
    ) => {
        $(#[$meta])*
        $vis struct $name $(<$life>)? { $(pub $field: $type),* }

        impl $(<$life>)? $crate::redis::script::ScriptCall for $name $(<$life>)? {
            type Reply = $reply;

            fn procedure() -> &'static $crate::redis::script::Procedure {
                use $crate::redis::{linker::lua, script::*};
                static PROCEDURE: Procedure = Procedure {
                    name: $path,
                    declares: Declares::$declares,
                    is_replicated: matches!(stringify!($($replicas)?).as_bytes(), b"replicas"),
                    script: std::sync::LazyLock::new(|| {
                        let parameters = concat!($(", ", stringify!($field),)* ")");
                        load([$($library,)? $crate::redis::linker::LIBRARY][0], lua!($path), parameters)
                    }),
                };
                &PROCEDURE
            }

            fn args(&self) -> $crate::redis::script::Args {
                #[allow(unused_mut)]
                let mut args = $crate::redis::script::Args::default();
                $(args.push(&self.$field);)*
                args
            }
        }
    };
}
pub(crate) use script;

pub(crate) fn load(library: Library, source: &str, parameters: &str) -> Script {
    debug_assert!(source.contains(parameters), "no function ends in {parameters:?}:\n{source}");
    Script::new(link(library, source))
}

/// A value as the scripts take it.
pub(crate) trait Arg {
    fn write(&self, text: &mut String);
}

macro_rules! number_args {
    ($($type:ty),*) => {$(
        impl Arg for $type {
            fn write(&self, text: &mut String) {
                text.push_str(itoa::Buffer::new().format(*self));
            }
        }
    )*};
}

number_args!(u32, u64, u128, usize);

impl Arg for &str {
    fn write(&self, text: &mut String) {
        text.push_str(self);
    }
}

impl Arg for String {
    fn write(&self, text: &mut String) {
        text.push_str(self);
    }
}

impl Arg for Token {
    fn write(&self, text: &mut String) {
        u64::from(*self).write(text);
    }
}

impl Arg for ClaimId {
    fn write(&self, text: &mut String) {
        text.push_str(self.client.simple().encode_lower(&mut Uuid::encode_buffer()));
        text.push('-');
        self.serial.write(text);
    }
}

impl Arg for Duration {
    fn write(&self, text: &mut String) {
        millis(*self).write(text);
    }
}

impl Arg for bool {
    fn write(&self, text: &mut String) {
        text.push(if *self { '1' } else { '0' });
    }
}

impl Arg for Mode {
    fn write(&self, text: &mut String) {
        text.push_str(&self.word());
    }
}

impl Arg for MinHold {
    fn write(&self, text: &mut String) {
        match self {
            Self::Waived => text.push_str("cancel"),
            Self::Honoured => text.push_str("unlock"),
            Self::AtMost(span) => span.write(text),
        }
    }
}

/// A number that is absent is 0.
impl<T: Arg> Arg for Option<T> {
    fn write(&self, text: &mut String) {
        match self {
            Some(number) => number.write(text),
            None => text.push('0'),
        }
    }
}

/// The arguments of one operation, written into one buffer.
pub(crate) struct Args {
    text: String,
    /// Where each ends in `text`.
    ends: SmallVec<[u32; MOST]>,
}

impl Default for Args {
    fn default() -> Self {
        Self { text: String::with_capacity(CAPACITY), ends: SmallVec::new() }
    }
}

impl Args {
    pub fn push(&mut self, value: &impl Arg) {
        value.write(&mut self.text);
        self.ends.push(u32::try_from(self.text.len()).unwrap_or(u32::MAX));
    }

    /// The positions at which `other`, of the same script, has another value.
    pub fn differences<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = usize> + 'a {
        // Neighbours in a batch mostly differ only in their ids, which come first.
        let second = self.ends.first().map_or(0, |end| *end as usize);
        let is_rest_alike =
            self.ends == other.ends && self.text.get(second..) == other.text.get(second..);
        let count = if is_rest_alike { 1 } else { self.count() };
        (0..count).filter(|index| self.get(*index) != other.get(*index))
    }

    pub fn count(&self) -> usize {
        self.ends.len()
    }

    #[inline]
    pub fn get(&self, index: usize) -> &[u8] {
        let end = |index: usize| self.ends.get(index).map_or(0, |end| *end as usize);
        let start = index.checked_sub(1).map_or(0, end);
        self.text.as_bytes().get(start..end(index)).unwrap_or_default()
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.count()).map(|index| self.get(index))
    }
}

/// Rounds up, so that the server never gives less than was asked.
pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_secs() * 1000 + u64::from(duration.subsec_nanos().div_ceil(1_000_000))
}
