//! The source keeps the shape that `docs/architecture.md` shows.
//!
//! The files of a folder that has no subfolder are one part, and may use each other freely. Among
//! the entries of any other folder, no import may run in a circle.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use syn::{
    ItemMod, ItemUse, UseTree,
    visit::{self, Visit},
};

/// It stands in for Redis, so it lies far below the public side of `testing`.
const IN_PROCESS_SERVER: &str = "testing::memory";

/// Each may import only from the rows below its own.
const LAYERS: &[&[&str]] = &[
    &["testing"],
    &["quorum"],
    &["config"],
    &["builder"],
    &["client"],
    &["sync"],
    &["engine", "redis", IN_PROCESS_SERVER],
    &["store", "transport", "telemetry"],
    &["env", "values", "Error", "ErrorKind", "Result"],
];

/// Pairs that the rows would allow, but that must not meet.
const APART: &[Import<&str>] =
    &[Import { from: "engine", to: "transport" }, Import { from: "sync", to: "transport" }];

/// The only modules that may name the crates `redis` and `deadpool_redis`.
const KNOW_REDIS: &[&str] =
    &["builder", IN_PROCESS_SERVER, "redis", "transport", "values::pipeline"];

/// A module or an item, from the crate's root.
type Name = Vec<String>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Import<T> {
    from: T,
    to: T,
}

/// Every path that a file names outside its tests, as written.
#[derive(Default)]
struct Paths(Vec<Name>);

impl Paths {
    fn add_tree(&mut self, start: &[String], tree: &UseTree) {
        let with = |last: &syn::Ident| [start, &[last.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.add_tree(&with(&path.ident), &path.tree),
            UseTree::Name(name) => self.0.push(with(&name.ident)),
            UseTree::Rename(rename) => self.0.push(with(&rename.ident)),
            UseTree::Glob(_) => self.0.push(start.to_vec()),
            UseTree::Group(group) => group.items.iter().for_each(|item| self.add_tree(start, item)),
        }
    }
}

impl Visit<'_> for Paths {
    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_tree(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.0.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_item_mod(&mut self, item: &ItemMod) {
        if item.ident != "tests" {
            visit::visit_item_mod(self, item);
        }
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

fn folder(module: &[String]) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module.join("/"))
}

fn is_module(name: &[String]) -> bool {
    folder(name).is_dir() || folder(name).with_extension("rs").is_file()
}

/// The source of every module under `parent`, but for tests and the command.
fn sources(parent: &[String]) -> BTreeMap<Name, String> {
    let mut found = BTreeMap::new();
    for path in fs::read_dir(folder(parent)).unwrap().map(|entry| entry.unwrap().path()) {
        let stem = path.file_stem().unwrap().to_str().unwrap();
        let child = [parent, &[stem.to_owned()]].concat();
        match stem {
            "tests" | "bin" | "lib" => {}
            "mod" => _ = found.insert(parent.to_vec(), fs::read_to_string(&path).unwrap()),
            _ if path.is_dir() => found.extend(sources(&child)),
            _ if path.extension().is_some_and(|extension| extension == "rs") => {
                found.insert(child, fs::read_to_string(&path).unwrap());
            }
            _ => {}
        }
    }
    found
}

/// Where `path` leads when it is written in `module`, if it starts within the crate.
fn resolve(module: &[String], path: &[String]) -> Option<Name> {
    match path.split_first()? {
        (first, rest) if first == "crate" => Some(rest.to_vec()),
        (first, rest) if first == "self" && !rest.is_empty() => Some([module, rest].concat()),
        (first, rest) if first == "super" => {
            let parent = module.split_last()?.1;
            resolve(parent, rest).or_else(|| Some([parent, rest].concat()))
        }
        _ => None,
    }
}

/// The import as one between two entries of the same folder. A folder's own items are its `mod`.
fn between_siblings(from: &[String], to: &[String]) -> Option<Import<Name>> {
    let shared = from.iter().zip(to).take_while(|(a, b)| a == b).count();
    let parent = &from[..shared];
    let entry = |name: &[String]| match name.get(..=shared) {
        Some(entry) if is_module(entry) => entry.to_vec(),
        _ => [parent, &["mod".to_owned()]].concat(),
    };
    let mut entries = fs::read_dir(folder(parent)).ok()?.map(|entry| entry.unwrap().path());
    let import = Import { from: entry(from), to: entry(to) };
    (entries.any(|path| path.is_dir() && !path.ends_with("tests")) && import.from != import.to)
        .then_some(import)
}

fn layer(name: &[String]) -> &str {
    if name.join("::").starts_with(IN_PROCESS_SERVER) { IN_PROCESS_SERVER } else { &name[0] }
}

fn faults(sources: &BTreeMap<Name, String>) -> BTreeSet<String> {
    let (mut faults, mut imports) = (BTreeSet::new(), BTreeSet::new());
    let row = |name: &str| LAYERS.iter().position(|row| row.contains(&name));
    for (module, source) in sources {
        let (mut paths, shown) = (Paths::default(), module.join("::"));
        paths.visit_file(&syn::parse_file(source).unwrap());
        for path in paths.0 {
            let knows_redis = KNOW_REDIS.contains(&layer(module)) || KNOW_REDIS.contains(&&*shown);
            if path.len() > 1 && path[0].ends_with("redis") && !knows_redis {
                faults.insert(format!("{shown} names the crate {}", path[0]));
            }
            let Some(target) = resolve(module, &path) else { continue };
            let (from, to) = (layer(module), layer(&target));
            let is_downward = row(from).is_some_and(|from| Some(from) < row(to));
            if from != to && (!is_downward || APART.contains(&Import { from, to })) {
                faults.insert(format!("{shown} must not import crate::{to}"));
            }
            if from == to {
                imports.extend(between_siblings(module, &target));
            }
        }
    }
    // What is left after the ends of every chain are taken off runs in circles.
    loop {
        let all = imports.clone();
        imports.retain(|import| {
            all.iter().any(|next| next.from == import.to)
                && all.iter().any(|last| last.to == import.from)
        });
        if imports == all {
            let show = |Import { from, to }: Import<Name>| {
                format!("{} imports {} in a circle", from.join("::"), to.join("::"))
            };
            return faults.into_iter().chain(imports.into_iter().map(show)).collect();
        }
    }
}

#[test]
fn imports_run_downward_and_never_in_a_circle() {
    let faults = faults(&sources(&[]));
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn each_kind_of_wrong_import_is_found() {
    for (module, source, fault) in [
        ("engine::door", "use crate::{env, sync::Guard};", "must not import crate::sync"),
        ("engine::door", "fn f() { crate::redis::Stores::new(); }", "must not import crate::redis"),
        (
            "engine::door",
            "use super::super::transport::Target;",
            "must not import crate::transport",
        ),
        ("engine::door", "fn f(_: Option<redis::Value>) {}", "names the crate redis"),
        (
            "redis::keys",
            "use super::native::Native;",
            "redis::keys imports redis::native in a circle",
        ),
    ] {
        let module: Name = module.split("::").map(String::from).collect();
        let mut sources = sources(&module[..1]);
        sources.insert(module, source.into());
        let faults = faults(&sources);
        assert!(faults.iter().any(|found| found.ends_with(fault)), "{source}: {faults:#?}");
    }
}
