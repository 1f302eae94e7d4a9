//! What a client knows of the processes behind the nodes, by which it tells a restarted node from
//! a new one.
//!
//! Clients may list the nodes in any order and under any addresses, so what they share names only
//! run ids. An entry is a fact that stays true: `a,b,c` says that these are different nodes, and
//! `a>b` that `b` took the place of `a`.

use std::{collections::BTreeSet, sync::Arc};

use super::protocol::NodeProcess;

/// As many as the largest quorum needs when every node restarts.
const MAX_ENTRIES: usize = 40;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::redis) struct Roster {
    /// What each node last turned out to be. All have run ids.
    processes: Box<[Option<NodeProcess>]>,
    /// With the oldest first.
    entries: Vec<String>,
    restarted: BTreeSet<String>,
    pub summary: Summary,
}

/// The roster at one time, as the scripts take it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(in crate::redis) struct Summary {
    pub entries: Arc<str>,
    /// The run ids of the young nodes.
    pub young: Arc<str>,
}

impl Roster {
    pub fn new(nodes: usize) -> Self {
        Self {
            processes: vec![None; nodes].into(),
            entries: Vec::new(),
            restarted: BTreeSet::new(),
            summary: Summary::default(),
        }
    }

    /// Whether every node has been met and none is young, so that only a restart can be news.
    pub fn is_mature(&self) -> bool {
        self.processes.iter().all(|process| process.as_ref().is_some_and(|it| !it.is_young))
    }

    /// What to tell the nodes. The entries of others are passed on only while they may matter, so
    /// that they expire in the end.
    pub fn to_share(&self) -> Arc<str> {
        if self.is_mature() { self.own_entry().into() } else { self.summary.entries.clone() }
    }

    /// Whether this process may not be its node's only one.
    pub fn has_restarted(&self, process: &NodeProcess) -> bool {
        process.is_suspect
            || process.run_id.as_deref().is_some_and(|run_id| self.restarted.contains(run_id))
    }

    /// Whether it is young and may be its node's first process, with no earlier holder to forget.
    pub fn is_first(&self, process: &NodeProcess) -> bool {
        process.is_young && !self.has_restarted(process)
    }

    /// Whether a majority of the nodes is young and not known to have restarted.
    pub fn is_new_deployment(&self) -> bool {
        let first = self.processes.iter().flatten().filter(|process| self.is_first(process));
        2 * first.count() > self.processes.len()
    }

    /// Two nodes that have turned out to be one server. One that has fallen silent may lead elsewhere
    /// by now, and has no vote to cast twice.
    pub fn duplicate(&self, is_silent: impl Fn(usize) -> bool) -> Option<[usize; 2]> {
        let run_id = |node: usize| {
            self.processes[node].as_ref().filter(|_| !is_silent(node)).map(|it| &it.run_id)
        };
        let pairs = (0..self.processes.len()).flat_map(|b| (0..b).map(move |a| [a, b]));
        pairs.into_iter().find(|[a, b]| run_id(*a).is_some() && run_id(*a) == run_id(*b))
    }

    /// Notes what a node said of itself. Says whether that changed the entries.
    pub fn observe(&mut self, node: usize, process: &NodeProcess) -> bool {
        let Some(run_id) = &process.run_id else { return false };
        if self.processes[node].as_ref() == Some(process) {
            return false;
        }
        let previous = self.processes[node].replace(process.clone()).and_then(|it| it.run_id);
        match previous {
            Some(previous) if previous != *run_id => self.add(&format!("{previous}>{run_id}")),
            Some(_) if self.is_mature() => self.entries.clear(),
            _ => {}
        }
        self.add(&self.own_entry());
        self.entries.drain(..self.entries.len().saturating_sub(MAX_ENTRIES));
        self.refresh()
    }

    /// Adds the entries that a node has from all clients. Says whether any was news.
    pub fn merge(&mut self, entries: &str) -> bool {
        let mut is_news = false;
        for entry in entries.split_whitespace() {
            // Making room would bring the dropped entry back as news, without end.
            if self.entries.len() < MAX_ENTRIES && !self.implies(entry) {
                self.add(entry);
                is_news = true;
            }
        }
        is_news && self.refresh()
    }

    fn run_ids(&self) -> impl Iterator<Item = &str> {
        self.processes.iter().flatten().filter_map(|process| process.run_id.as_deref())
    }

    fn own_entry(&self) -> String {
        join(self.run_ids())
    }

    fn implies(&self, entry: &str) -> bool {
        self.entries.iter().any(|known| includes(known, entry))
    }

    fn add(&mut self, entry: &str) {
        if !self.implies(entry) {
            self.entries.retain(|known| !includes(entry, known));
            self.entries.push(entry.to_owned());
        }
    }

    fn refresh(&mut self) -> bool {
        self.restarted = self.find_restarted();
        let young = self.processes.iter().flatten().filter(|process| process.is_young);
        let summary = Summary {
            entries: self.entries.join(" ").into(),
            young: join(young.filter_map(|process| process.run_id.as_deref())).into(),
        };
        std::mem::replace(&mut self.summary, summary).entries != self.summary.entries
    }

    /// Both sides of each known restart. If there are still more processes than nodes, then also
    /// each of ours that could be the same node as one that we have not met.
    fn find_restarted(&self) -> BTreeSet<String> {
        let restarts = || self.entries.iter().filter_map(|entry| entry.split_once('>'));
        let groups = || self.entries.iter().filter(|entry| !entry.contains('>'));
        let processes: BTreeSet<_> = (groups().flat_map(|group| group.split(',')))
            .filter(|run_id| restarts().all(|(before, _)| before != *run_id))
            .collect();
        let differ =
            |a: &str, b: &str| groups().any(|group| includes(group, a) && includes(group, b));
        let is_suspect = |ours: &&str| {
            processes.len() > self.processes.len()
                && processes.iter().any(|other| !differ(ours, other))
        };
        let certain = restarts().flat_map(|(before, after)| [before, after]);
        certain.chain(self.run_ids().filter(is_suspect)).map(str::to_owned).collect()
    }
}

/// Whether one list of run ids has all those of another.
pub(super) fn includes(list: &str, other: &str) -> bool {
    other.split(',').all(|wanted| list.split(',').any(|run_id| run_id == wanted))
}

/// In one order, so that every client writes the same entry.
fn join<'a>(run_ids: impl Iterator<Item = &'a str>) -> String {
    Vec::from_iter(BTreeSet::from_iter(run_ids)).join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn young(run_id: char) -> NodeProcess {
        NodeProcess {
            run_id: Some(run_id.to_string().into()),
            is_young: true,
            has_just_started: true,
            is_suspect: false,
        }
    }

    /// A client that has met these processes of five, and has read these entries.
    fn roster(met: &str, entries: &str) -> Roster {
        let mut roster = Roster::new(5);
        for (node, id) in met.chars().enumerate() {
            roster.observe(node, &young(id));
        }
        roster.merge(entries);
        roster
    }

    #[test]
    fn suspects_only_the_nodes_that_may_have_restarted() {
        for (met, entries, suspects) in [
            ("cde", "", ""),
            ("cde", "a,b,c", ""),
            ("Cde", "a,b,c,d,e", "C"),
            ("Cde", "a,b,c", "Cde"),
            ("abCde", "a,b,c", "Cde"),
            ("abCde", "a,b,c c>C", "C"),
            ("Cde", "c>C", "C"),
            ("abcde", "a,b,C,d,e", "c"),
        ] {
            let roster = roster(met, entries);
            let found: String =
                met.chars().filter(|id| roster.has_restarted(&young(*id))).collect();
            assert_eq!(found, suspects, "{met} with {entries:?}");
        }
    }

    #[test]
    fn passes_on_a_restart_until_every_node_is_mature() {
        let mut roster = roster("abcde", "");
        assert!(roster.observe(2, &young('f')));
        assert_eq!(&*roster.to_share(), "a,b,c,d,e c>f a,b,d,e,f");
        for (node, run_id) in "abfde".chars().enumerate() {
            roster.observe(node, &NodeProcess { is_young: false, ..young(run_id) });
        }
        roster.merge("c>f");
        assert_eq!(&*roster.to_share(), "a,b,d,e,f");
    }

    #[test]
    fn more_entries_than_fit_are_news_only_once() {
        let entries: String = (0..100).map(|number| format!("{number}>x ")).collect();
        let mut roster = roster("abc", "");
        assert!(roster.merge(&entries) && !roster.merge(&entries));
    }
}
