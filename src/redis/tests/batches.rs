//! A batch over several names must answer and store what its operations would, sent one at a time.

use std::collections::BTreeMap;

use proptest::{collection::vec, prelude::*, sample::select, test_runner::TestRunner};
use redbaton_testkit::Server;
use redis::{Connection, Script, Value};

use super::seeded;
use crate::redis::{
    foreign::scripts::FOREIGN_LIBRARY,
    linker::{LIBRARY, Library, link, lua},
    quorum::{operation::abbreviate, protocol::RED_LIBRARY},
};

/// The start of 2100, in microseconds.
const START: u64 = 4_102_444_800_000_000;

const HEADER: &str = "90000 50000 noeviction ";

struct Subject {
    source: String,
    /// Gives the arguments of a call.
    encode: fn(&[Operation]) -> Vec<String>,
    /// How many values come before the operations' replies.
    skipped: usize,
    /// Whether it reads TTLs, which follow the real clock. Then only the kinds of reply compare.
    reads_ttls: bool,
}

impl Subject {
    fn new(library: Library, source: &str) -> Self {
        let source = include_str!("model/rig.lua").replace("SCRIPT()", &link(library, source));
        Self { source, encode: with_letters, skipped: 0, reads_ttls: false }
    }
}

#[derive(Clone, Debug)]
struct Operation {
    keys: Vec<String>,
    args: Vec<String>,
}

/// One of a few names, and one of the choices for each argument. `#` stands for a serial.
fn operation(
    suffixes: &'static [&str],
    choices: &'static [&'static [&'static str]],
) -> impl Strategy<Value = Operation> + use<> {
    let args: Vec<_> = choices.iter().map(|words| select(*words)).collect();
    (0..4_u8, 0..4_u8, args).prop_map(move |(name, serial, args)| Operation {
        keys: suffixes.iter().map(|suffix| format!("app:{{{name}}}{suffix}")).collect(),
        args: args.iter().map(|word| word.replace('#', &serial.to_string())).collect(),
    })
}

fn with_letters(batch: &[Operation]) -> Vec<String> {
    let header = HEADER.chars().chain(('a'..).take(batch[0].args.len())).collect();
    [header].into_iter().chain(batch.iter().flat_map(|it| it.args.clone())).collect()
}

fn abbreviated(batch: &[Operation]) -> Vec<String> {
    let mut call = vec![HEADER.as_bytes(), b"0"];
    let mut model = 0..0;
    for operation in batch {
        let start = call.len();
        call.extend(operation.args.iter().map(String::as_bytes));
        abbreviate(&mut call, start, &mut model);
    }
    call.iter().map(|word| String::from_utf8_lossy(word).into()).collect()
}

/// Writes out the replies that a negative number stands for.
fn unfolded(values: Vec<String>) -> Vec<String> {
    let mut replies: Vec<String> = Vec::new();
    for value in values {
        match value.strip_prefix('-').map(|count| count.parse().unwrap()) {
            Some(count) => replies.extend(vec![replies.last().unwrap().clone(); count]),
            None => replies.push(value),
        }
    }
    replies
}

/// The records, and the rig's note of when each key expires.
fn hashes(connection: &mut Connection) -> Vec<Option<BTreeMap<String, String>>> {
    let keys = (0..4).map(|name| format!("app:{{{name}}}")).chain(["expiries".into()]);
    keys.map(|key| redis::cmd("HGETALL").arg(key).query(connection).ok()).collect()
}

fn compare(subject: &Subject, operation: impl Strategy<Value = Operation>) {
    compare_with(subject, &subject.source, operation);
}

/// The operations are sent one at a time to `reference`.
fn compare_with(subject: &Subject, reference: &str, operation: impl Strategy<Value = Operation>) {
    let server = Server::start();
    let run = |source: &str, batches: &[Vec<Operation>], size: usize, is_occupied: bool| {
        let script = Script::new(source);
        let connection = &mut server.connection().unwrap();
        redis::cmd("FLUSHALL").exec(connection).unwrap();
        if is_occupied {
            redis::cmd("RPUSH").arg(&["app:{0}", "other data"]).exec(connection).unwrap();
            let tombstone = ["app:{1}:notes", "1", "gone a-0"];
            redis::cmd("ZADD").arg(&tombstone).exec(connection).unwrap();
        }
        let mut replies = Vec::new();
        for (round, batch) in (0..).zip(batches) {
            for part in batch.chunks(size) {
                let mut call = script.key(Vec::from_iter(part.iter().flat_map(|it| &it.keys)));
                call.arg((subject.encode)(part));
                call.arg(START + 300_000 * round);
                let (values, _messages): (Vec<String>, Value) = call.invoke(connection).unwrap();
                replies.extend(unfolded(values).into_iter().skip(subject.skipped).take(part.len()));
            }
        }
        if subject.reads_ttls {
            replies.iter_mut().for_each(|reply| reply.retain(char::is_alphabetic));
            return (replies, Vec::new());
        }
        (replies, hashes(connection))
    };
    let cases = (vec(vec(operation, 1..8), 1..4), prop::bool::weighted(0.2));
    let config = ProptestConfig { cases: seeded().cases / 2, ..seeded() };
    let outcome = TestRunner::new(config).run(&cases, |(batches, is_occupied)| {
        let batched = run(&subject.source, &batches, usize::MAX, is_occupied);
        prop_assert_eq!(batched, run(reference, &batches, 1, is_occupied));
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}

#[test]
fn a_batch_of_acquires_does_what_each_would() {
    let choices: &[&[&str]] = &[
        &["a-#"],
        &["exclusive", "exclusive", "shared"],
        &["200", "9000", "9000"],
        &["1"],
        &["1 host ", "1 host ", "1 host label"],
        &["0", "0", "410244490000000#"],
        &["0", "0", "0", "500"],
        &["0"],
        &["0", "1"],
    ];
    compare(&Subject::new(LIBRARY, lua!("lock/acquire")), operation(&["", ":queue"], choices));
}

#[test]
fn a_batch_of_foreign_acquires_does_what_each_would() {
    let choices: &[&[&str]] = &[&["simple"], &["a-# 1 host "], &["90000"], &["", "", "own"]];
    let operation = operation(&["", ":notes"], choices);
    let subject = Subject::new(FOREIGN_LIBRARY, lua!("foreign/acquire"));
    compare(&Subject { reads_ttls: true, ..subject }, operation);
}

#[test]
fn a_batch_of_takes_does_what_each_would() {
    let choices: &[&[&str]] = &[
        &["a-#"],
        &["1", "2", "3"],
        &["0", "1", "2"],
        &["0", "1"],
        &["1", "2"],
        &["2", "3"],
        &["1"],
        &["0", "3"],
        &["6 500000 0"],
        &["9000"],
    ];
    compare(&Subject::new(LIBRARY, lua!("rate/take")), operation(&[""], choices));
}

#[test]
fn a_node_reads_abbreviated_operations_as_whole_ones() {
    let acquire: &[&[&str]] = &[
        &["acquire"],
        &["a-#"],
        &["410244480000000#"],
        &["9000", "9000", "200"],
        &["0"],
        &["try"],
        &[""],
        &["1 host "],
    ];
    let release: &[&[&str]] = &[&["release"], &["a-#"], &["unlock", "cancel"], &["0", "0", "1"]];
    let evict: &[&[&str]] = &[&["evict"], &["a-#"]];
    let operation = prop_oneof![
        4 => operation(&[""], acquire),
        3 => operation(&[""], release),
        1 => operation(&[""], evict),
    ];
    compare(&node(), operation);
}

fn node() -> Subject {
    Subject { encode: abbreviated, skipped: 1, ..Subject::new(RED_LIBRARY, lua!("red/batch")) }
}

/// Leases are long, as only the fast path says that it has released a holder whose time had run out.
#[test]
fn a_nodes_fast_paths_do_what_its_general_code_would() {
    let acquire: &[&[&str]] = &[
        &["acquire"],
        &["a-#"],
        &["410244480000000#", "410244480090000#", "410244479000000#", "410244481000000#"],
        &["1000", "9000"],
        &["0", "0", "0", "5000"],
        &["try", "wait"],
        &["", "", "abc"],
        &["1 host ", "1 host label"],
    ];
    let release: &[&[&str]] =
        &[&["release"], &["a-#"], &["cancel", "cancel", "unlock"], &["0", "0", "0", "1"]];
    // Only the fast path leaves out a token that is the proposal.
    let short = "token == text(proposal) and 'granted' or 'granted ' .. token";
    let subject = Subject { source: node().source.replace("'granted ' .. token", short), ..node() };
    let general = subject.source.replace("fast_path and fast_path(", "nil and fast_path(");
    assert_ne!(general, subject.source);
    let operation = prop_oneof![operation(&[""], acquire), operation(&[""], release)];
    compare_with(&subject, &general, operation);
}

#[test]
fn the_late_release_of_an_expired_vote_leaves_the_next_one() {
    let server = Server::start();
    let connection = &mut server.connection().unwrap();
    let script = Script::new(&node().source);
    let mut send = |millis: u64, operation: &[&str]| {
        let mut call = script.key("app:{0}");
        call.arg(&[HEADER, "0"]).arg(operation).arg(START + 1000 * millis);
        let (mut replies, _): (Vec<String>, Value) = call.invoke(connection).unwrap();
        replies.remove(1)
    };
    let acquire = |id| ["acquire", id, "4102444800000000", "200", "0", "try", "", "1 host "];
    assert_eq!(send(0, &acquire("a-1")), "granted");
    assert!(send(300, &acquire("b-1")).starts_with("granted"));
    assert_eq!(send(310, &["release", "a-1", "cancel", "0"]), "absent");
    assert!(send(320, &acquire("c-1")).starts_with("busy"));
    assert_eq!(send(330, &["release", "b-1", "cancel", "0"]), "released");
}
