//! The Lua files, compiled in and linked into scripts.

use std::sync::LazyLock;

use crate::transport::Script;

/// The modules that an operation can `require`.
pub(super) const LIBRARY: &[Module] = &[
    Module { name: "call", source: include_str!("../../lua/lib/call.lua") },
    Module { name: "fast_enqueue", source: include_str!("../../lua/lib/fast_enqueue.lua") },
    Module { name: "fast_hand_off", source: include_str!("../../lua/lib/fast_hand_off.lua") },
    Module { name: "record", source: include_str!("../../lua/lib/record.lua") },
    Module { name: "queue", source: include_str!("../../lua/lib/queue.lua") },
    Module { name: "inbox", source: include_str!("../../lua/lib/inbox.lua") },
    Module { name: "cleanup", source: include_str!("../../lua/lib/cleanup.lua") },
    Module { name: "scan", source: include_str!("../../lua/lib/scan.lua") },
    Module { name: "compact", source: include_str!("../../lua/lib/compact.lua") },
    Module { name: "signal", source: include_str!("../../lua/lib/signal.lua") },
    Module { name: "bucket", source: include_str!("../../lua/lib/bucket.lua") },
    Module { name: "latch", source: include_str!("../../lua/lib/latch.lua") },
];

pub(super) struct Module {
    pub name: &'static str,
    pub source: &'static str,
}

/// One operation's script. It takes a batch, as `lua/lib/call.lua` describes.
pub(crate) struct Procedure {
    pub name: &'static str,
    pub script: LazyLock<Script>,
    pub declares: Declares,
}

/// The keys that an operation declares.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Declares {
    Record,
    BothKeys,
}

/// Declares the [`Procedure`] in `lua/<name>.lua`, linked with this file's library or another.
macro_rules! procedure {
    ($name:literal, $declares:ident) => {
        procedure!($name, $declares, $crate::redis::procedure::LIBRARY)
    };
    ($name:literal, $declares:ident, $library:expr) => {
        $crate::redis::procedure::Procedure {
            name: $name,
            declares: $crate::redis::procedure::Declares::$declares,
            script: std::sync::LazyLock::new(|| {
                $crate::transport::Script::new($crate::redis::procedure::link(
                    $library,
                    include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/lua/", $name, ".lua")),
                ))
            }),
        }
    };
}
pub(super) use procedure;

/// Redis has no `require`, so this supplies one. A module's body runs only when it is first
/// required, which keeps an operation's common case from paying for the whole library.
pub(super) fn link(library: &[Module], operation: &str) -> String {
    let mut source = String::from(
        "local loaded, require = {}\n\
         local function load_module(name)\n",
    );
    for Module { name, source: body } in library {
        source.push_str(&format!("if name == '{name}' then\n{body}end\n"));
    }
    source
        + "end\n\
           require = function(name)\n\
           loaded[name] = loaded[name] or load_module(name)\n\
           return loaded[name]\n\
           end\n"
        + operation
}
