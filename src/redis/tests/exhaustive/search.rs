//! A breadth-first search, which keeps only a 64-bit hash of each state that it has seen.

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet, VecDeque},
    fmt::Debug,
    hash::{BuildHasher, BuildHasherDefault, Hash, Hasher},
    ops::Deref,
    rc::Rc,
};

/// The rule that a step broke.
pub type Checked<T = ()> = Result<T, &'static str>;

pub trait Model {
    type State: Clone + Default + Hash;
    type Step: Copy + Debug;

    fn start(&self) -> Self::State {
        Self::State::default()
    }

    /// Every step that some state allows.
    fn steps(&self) -> Vec<Self::Step>;

    fn allows(&self, state: &Self::State, step: Self::Step) -> bool;

    fn apply(&self, state: &mut Self::State, step: Self::Step) -> Checked;
}

pub fn ensure(holds: bool, rule: &'static str) -> Checked {
    if holds { Ok(()) } else { Err(rule) }
}

/// Fails the test with the shortest history that breaks a rule. `REDBATON_EXHAUSTIVE=large` asks for
/// the larger bounds.
#[track_caller]
pub fn assert_sound<B: Copy + Debug, M: Model>(model: fn(B) -> M, small: &[B], large: &[B]) {
    let is_large = std::env::var("REDBATON_EXHAUSTIVE").is_ok_and(|size| size == "large");
    for bounds in if is_large { large } else { small } {
        match explore(&model(*bounds)) {
            Ok(states) => println!("{states} states within {bounds:?}"),
            Err(Violation { rule, history }) => {
                panic!("{rule} within {bounds:?}, after:\n{history}")
            }
        }
    }
}

#[track_caller]
pub fn assert_breaks(model: &impl Model, expected: &str) {
    let Err(Violation { rule, history }) = explore(model) else {
        panic!("the planted bug was not caught, as \"{expected}\" or otherwise")
    };
    assert_eq!(rule, expected, "after:\n{history}");
}

#[derive(Debug)]
struct Violation {
    rule: &'static str,
    history: String,
}

/// Gives the number of states.
fn explore<M: Model>(model: &M) -> Result<usize, Violation> {
    struct Edge<Step> {
        previous: Option<u32>,
        step: Step,
    }
    let (start, steps) = (model.start(), model.steps());
    let mut seen = HashSet::<u64, Mix>::from_iter([hash(&start)]);
    let (mut edges, mut frontier) = (Vec::<Edge<M::Step>>::new(), VecDeque::from([(start, None)]));
    while let Some((state, previous)) = frontier.pop_front() {
        for &step in steps.iter().filter(|step| model.allows(&state, **step)) {
            let (mut next, edge) = (state.clone(), Edge { previous, step });
            if let Err(rule) = model.apply(&mut next, step) {
                let back = |edge: &&Edge<_>| edge.previous.map(|index| &edges[index as usize]);
                let path = std::iter::successors(Some(&edge), back);
                let history =
                    path.fold(String::new(), |rest, it| format!("  {:?}\n{rest}", it.step));
                return Err(Violation { rule, history });
            }
            if seen.insert(hash(&next)) {
                frontier.push_back((next, Some(edges.len() as u32)));
                edges.push(edge);
            }
        }
    }
    Ok(seen.len())
}

/// A part that many states share, with its hash.
pub struct Shared<T>(Rc<T>, u64);

impl<T: Hash> Shared<T> {
    pub fn new(value: T) -> Self {
        let hash = hash(&value);
        Self(Rc::new(value), hash)
    }
}

impl<T: Default + Hash> Default for Shared<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), self.1)
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> Hash for Shared<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.1);
    }
}

/// The results of a pure function. Most steps repeat one that was taken in another state.
pub struct Cache<T>(RefCell<HashMap<u64, T, Mix>>);

impl<T: Clone> Cache<T> {
    pub fn new() -> Self {
        Self(RefCell::default())
    }

    pub fn get(&self, inputs: impl Hash, compute: impl FnOnce() -> T) -> T {
        self.0.borrow_mut().entry(hash(&inputs)).or_insert_with(compute).clone()
    }
}

fn hash(value: &impl Hash) -> u64 {
    Mix::default().hash_one(value)
}

type Mix = BuildHasherDefault<SplitMix>;

/// Several times faster than the standard hasher in a debug build.
#[derive(Default)]
struct SplitMix(u64);

impl Hasher for SplitMix {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|byte| self.write_u8(*byte));
    }

    fn write_u8(&mut self, word: u8) {
        self.write_u64(word as u64);
    }

    fn write_usize(&mut self, word: usize) {
        self.write_u64(word as u64);
    }

    fn write_u64(&mut self, word: u64) {
        let mut mixed = (self.0 ^ word).wrapping_add(0x9e37_79b9_7f4a_7c15);
        mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        self.0 = mixed ^ (mixed >> 31);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
