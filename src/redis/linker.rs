//! The Lua files, compiled in and linked into scripts.

use std::collections::BTreeMap;

/// What the scripts of redbaton's own formats can `require`, beside `lib/call`.
pub(crate) const LIBRARY: Library = library!(
    "lock/lib/layout";
    "election/lib/leader",
    "lock/lib/fast_enqueue",
    "lock/lib/fast_release",
    "lock/lib/record",
    "lock/lib/queue",
    "lib/inbox",
    "lock/lib/cleanup",
    "lib/scan",
    "lock/lib/compact",
    "lib/signal",
    "rate/lib/bucket",
    "rate/lib/window",
    "rate/lib/places",
    "once/lib/mark",
    "latch/lib/latch",
    "lib/policy",
    "lib/process",
    "lib/format",
);

#[derive(Clone, Copy)]
pub(crate) struct Library {
    /// Lines of `layout.NAME = value`.
    pub layout: &'static str,
    pub modules: &'static [Module],
}

pub(crate) struct Module {
    /// Within `lua/`. It is required by its last part.
    pub path: &'static str,
    pub source: &'static str,
}

impl Module {
    fn name(&self) -> &'static str {
        self.path.rsplit('/').next().unwrap_or(self.path)
    }

    /// A `require` of a variable may mean any module.
    fn is_required_in(&self, source: &str) -> bool {
        let quoted = format!("'{}'", self.name());
        let mut arguments = source.split("require(").skip(1);
        arguments.any(|argument| argument.starts_with(&quoted) || !argument.starts_with('\''))
    }
}

impl Library {
    /// The others would only be more for the server to compile, keep and walk in each collection.
    fn needed_by(self, roots: &[&str]) -> Vec<&'static Module> {
        let mut needed = Vec::new();
        let mut others = Vec::from_iter(self.modules);
        let mut unread = roots.to_vec();
        while let Some(source) = unread.pop() {
            for module in others.extract_if(.., |module| module.is_required_in(source)) {
                unread.push(module.source);
                needed.push(module);
            }
        }
        needed
    }
}

/// The text of `lua/<path>.lua`.
macro_rules! lua {
    ($path:literal) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/lua/", $path, ".lua"))
    };
}

/// A [`Library`] of a layout, if there is one, and modules.
macro_rules! library {
    ($($layout:literal)?; $($path:literal),+ $(,)?) => {
        $crate::redis::linker::Library {
            layout: concat!($($crate::redis::linker::lua!($layout))?),
            modules: &[$($crate::redis::linker::Module {
                path: $path,
                source: $crate::redis::linker::lua!($path),
            }),+],
        }
    };
}
pub(crate) use {library, lua};

/// Redis has no `require`, so this supplies one. A module's body runs only when it is first
/// required, which keeps an operation's common case from paying for the whole library.
pub(crate) fn link(library: Library, operation: &str) -> String {
    let call = lua!("lib/call");
    let mut branches = String::new();
    for module in library.needed_by(&[operation, call]) {
        branches.push_str(&format!("if name == '{}' then\n{}end\n", module.name(), module.source));
    }
    // Most calls need no other module than `call`, and are spared the table and the loader.
    let mut source = format!(
        "local loaded_call, loaded, require\n\
         require = function(name)\n\
         if name == 'call' then\n\
         loaded_call = loaded_call or (function()\n{call}end)()\n\
         return loaded_call\n\
         end\n\
         loaded = loaded or {{}}\n\
         loaded[name] = loaded[name] or (function()\n{branches}end)()\n\
         return loaded[name]\n\
         end\n\
         {operation}"
    );

    // A definition ends before the next one, a comment or a blank line.
    let definitions = library.layout.split("\nlayout.").skip(1).filter_map(|text| {
        let (name, value) = text.split("\n--").next()?.split("\n\n").next()?.split_once(" = ")?;
        Some((format!("layout.{name}"), format!("({value})")))
    });
    let constants: BTreeMap<_, _> = definitions.collect();
    // Backwards, so that a name is replaced before any that it begins with.
    for (name, value) in constants.into_iter().rev() {
        source = source.replace(&name, &value);
    }
    source
}
