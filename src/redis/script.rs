//! Declaring a script: its file, its named arguments and its reply.

use std::sync::LazyLock;

use redis::Value;

use super::{
    argument::Argument,
    linker::{Library, link},
    reply::{AnyReply, FromReply},
};
use crate::transport::Script;

/// One call of a script. [`script!`] implements it.
pub(crate) trait ScriptCall: Arguments + Sync {
    type Reply: FromReply;

    fn procedure() -> &'static Procedure;
}

pub(crate) trait Arguments {
    fn append_to(&self, arguments: &mut Vec<Argument>);

    /// For an operation that is sent by itself. The last ones are left out if they have their defaults.
    fn alone(&self) -> Vec<Argument>;
}

/// A linked script. It takes a batch, as `lua/lib/call.lua` describes.
pub(crate) struct Procedure {
    pub script: LazyLock<Script>,
    pub argument_count: usize,
    pub read_reply: fn(&Value) -> AnyReply,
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
/// The last may have defaults, which must be the script's own.
/// It is linked with the usual library, unless it runs `with` another.
macro_rules! script {
    (
        $(#[$meta:meta])*
        $vis:vis struct $name:ident $(<$life:lifetime>)? {
            $($field:ident: $type:ty $(= $default:expr)?),* $(,)?
        }
        runs $path:literal $(with $library:ident)? on $declares:ident $(and $replicas:ident)? -> $reply:ty;
    ) => {
        $(#[$meta])*
        $vis struct $name $(<$life>)? { $(pub $field: $type),* }

        impl $(<$life>)? $crate::redis::script::ScriptCall for $name $(<$life>)? {
            type Reply = $reply;

            fn procedure() -> &'static $crate::redis::script::Procedure {
                use $crate::redis::{linker::lua, script::*};
                static PROCEDURE: Procedure = Procedure {
                    argument_count: <[&str]>::len(&[$(stringify!($field)),*]),
                    read_reply: $crate::redis::reply::AnyReply::read::<$reply>,
                    declares: Declares::$declares,
                    is_replicated: matches!(stringify!($($replicas)?).as_bytes(), b"replicas"),
                    script: std::sync::LazyLock::new(|| {
                        let parameters = concat!($(", ", stringify!($field),)* ")");
                        load([$($library,)? $crate::redis::linker::LIBRARY][0], lua!($path), parameters)
                    }),
                };
                &PROCEDURE
            }
        }

        impl $(<$life>)? $crate::redis::script::Arguments for $name $(<$life>)? {
            fn append_to(&self, _all: &mut Vec<$crate::redis::argument::Argument>) {
                $(_all.push($crate::redis::argument::ToArgument::to_argument(&self.$field));)*
            }

            fn alone(&self) -> Vec<$crate::redis::argument::Argument> {
                let are_defaults: &[bool] = &[$(false $(|| self.$field == $default)?),*];
                let mut all = Vec::with_capacity(are_defaults.len());
                self.append_to(&mut all);
                all.truncate(are_defaults.iter().rposition(|it| !it).map_or(0, |last| last + 1));
                all
            }
        }
    };
}
pub(crate) use script;

pub(crate) fn load(library: Library, source: &str, parameters: &str) -> Script {
    debug_assert!(source.contains(parameters), "no function ends in {parameters:?}:\n{source}");
    Script::new(link(library, source))
}
