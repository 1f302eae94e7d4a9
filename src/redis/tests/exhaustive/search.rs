//! A breadth-first search, which keeps only a 64-bit hash of each state that it has seen.

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet, VecDeque},
    fmt::Debug,
    hash::{BuildHasher, Hash, Hasher},
    rc::Rc,
};

use derive_more::Deref;
use foldhash::quality::FixedState;

/// The rule that a step broke.
pub type Checked<T = ()> = Result<T, &'static str>;

pub trait Model {
    type State: Clone + Default + Hash;

    fn start(&self) -> Self::State {
        Self::State::default()
    }

    /// Takes each step that `state` allows. An error is about the step that was begun last.
    fn steps(&self, state: &Self::State, next: &mut Steps<Self::State>) -> Checked;
}

/// What a step is called in a history.
type Label = Box<dyn Debug>;

/// The steps from one state, and where each has led.
pub struct Steps<'a, S> {
    from: &'a S,
    taken: Vec<(Label, S)>,
}

impl<S: Clone> Steps<'_, S> {
    /// Begins a step, and gives a copy of the state for it to change.
    pub fn step(&mut self, label: impl Debug + 'static) -> &mut S {
        self.taken.push((Box::new(label), self.from.clone()));
        &mut self.taken.last_mut().unwrap().1
    }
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
    struct Edge {
        previous: Option<u32>,
        label: Label,
    }
    let start = model.start();
    let mut seen = HashSet::<u64, FixedState>::from_iter([hash(&start)]);
    let (mut edges, mut frontier) = (Vec::<Edge>::new(), VecDeque::from([(start, None)]));
    while let Some((state, previous)) = frontier.pop_front() {
        let mut steps = Steps { from: &state, taken: Vec::new() };
        if let Err(rule) = model.steps(&state, &mut steps) {
            let last = Edge { previous, label: steps.taken.pop().unwrap().0 };
            let back = |edge: &&Edge| edge.previous.map(|index| &edges[index as usize]);
            let path = std::iter::successors(Some(&last), back);
            let history = path.fold(String::new(), |rest, it| format!("  {:?}\n{rest}", it.label));
            return Err(Violation { rule, history });
        }
        for (label, next) in steps.taken.into_iter().filter(|(_, next)| seen.insert(hash(next))) {
            frontier.push_back((next, Some(edges.len() as u32)));
            edges.push(Edge { previous, label });
        }
    }
    Ok(seen.len())
}

/// A part that many states share, with its hash.
#[derive(Clone, Deref)]
pub struct Shared<T>(#[deref(forward)] Rc<T>, u64);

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

impl<T> Hash for Shared<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.1);
    }
}

/// The results of a pure function. Most steps repeat one that was taken in another state.
pub struct Cache<T>(RefCell<HashMap<u64, T, FixedState>>);

impl<T: Clone> Cache<T> {
    pub fn new() -> Self {
        Self(RefCell::default())
    }

    pub fn get(&self, inputs: impl Hash, compute: impl FnOnce() -> T) -> T {
        self.0.borrow_mut().entry(hash(&inputs)).or_insert_with(compute).clone()
    }
}

fn hash(value: &impl Hash) -> u64 {
    FixedState::default().hash_one(value)
}
