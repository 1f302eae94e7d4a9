//! What the clients saw and what befell them, in order.

use std::{fmt, sync::Arc, time::Duration};

use parking_lot::Mutex;
use redbaton_torture::{
    clock::{Span, Time},
    history::{Event, Fault, Grant, HoldId, Note},
    workload::Witness,
};

use crate::{plan::FaultKind, world::Gap};

/// Clones share it.
#[derive(Clone, Default)]
pub struct Recorder(Arc<Mutex<Recording>>);

#[derive(Default)]
struct Recording {
    lines: Vec<Line>,
    nanos: u64,
    last_id: HoldId,
}

pub struct Line {
    pub at: Time,
    /// The task, such as `c2.1`, or else empty.
    pub who: Arc<str>,
    /// The name that it is about, or else empty.
    pub subject: Arc<str>,
    pub item: Item,
}

pub enum Item {
    Note(Note),
    Fault(FaultKind, Fault),
    /// A time in which a grant may overlap another hold, and why.
    Gap(&'static str, Span),
    /// A master was paused.
    Pause(Span),
}

impl Recorder {
    pub fn set_time(&self, now: Duration) {
        let nanos = &mut self.0.lock().nanos;
        *nanos = (*nanos).max(time(now).0);
    }

    /// Each reading is a nanosecond later than the last, so that the checker sees the order within a tick.
    pub fn now(&self) -> Time {
        let nanos = &mut self.0.lock().nanos;
        *nanos += 1;
        Time(*nanos)
    }

    pub fn next_id(&self) -> HoldId {
        let id = &mut self.0.lock().last_id;
        *id += 1;
        *id
    }

    pub fn record(&self, witness: Option<&Witness>, note: Note) {
        self.push(witness, Item::Note(note));
    }

    pub fn fault(&self, kind: FaultKind, fault: Fault) {
        self.push(None, Item::Fault(kind, fault));
    }

    pub fn gap(&self, Gap { why, from, to }: Gap) {
        self.push(None, Item::Gap(why, Span { from: time(from), to: time(to) }));
    }

    pub fn pause(&self, span: Span) {
        self.push(None, Item::Pause(span));
    }

    pub fn anomaly(&self, text: String) {
        self.record(None, Note::Event(Event::Anomaly(text)));
    }

    fn push(&self, witness: Option<&Witness>, item: Item) {
        let who = witness.map(|witness| witness.who.clone()).unwrap_or_default();
        let subject = witness.map(|witness| witness.name.clone()).unwrap_or_default();
        let line = Line { at: self.now(), who, subject, item };
        self.0.lock().lines.push(line);
    }

    pub fn take(&self) -> Vec<Line> {
        std::mem::take(&mut self.0.lock().lines)
    }
}

pub fn time(since_start: Duration) -> Time {
    Time(0) + since_start
}

fn millis(Time(nanos): Time) -> String {
    format!("{}.{:03}", nanos / 1_000_000, nanos / 1_000 % 1_000)
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:>10} ms {:6} {:12} ", millis(self.at), self.who, self.subject)?;
        let note = match &self.item {
            Item::Note(note) => note,
            Item::Gap(why, Span { from, to }) => {
                return write!(f, "GAP from {} to {}: {why}", millis(*from), millis(*to));
            }
            Item::Pause(span) => return write!(f, "PAUSE until {}", millis(span.to)),
            Item::Fault(kind, Fault { what, span, .. }) => {
                return write!(f, "FAULT {kind:?} {what} until {}", millis(span.to));
            }
        };
        match note {
            Note::Event(Event::Granted(it)) => {
                let Grant { id, name, mode, entry, until, token, .. } = it;
                write!(f, "#{id} granted {name} {mode:?} {entry:?} until {}", millis(*until))?;
                token.iter().try_for_each(|token| write!(f, ", token {token}"))
            }
            Note::Event(Event::Renewed { id, until }) => {
                write!(f, "#{id} renewed until {}", millis(*until))
            }
            Note::Event(Event::Ended { id, .. }) => write!(f, "#{id} ended"),
            Note::Event(event) => write!(f, "{event:?}"),
            Note::Stalled(span) => write!(f, "waited for nothing since {}", millis(span.from)),
            Note::Suspect(span, what) => write!(f, "{what}, since {}", millis(span.from)),
            Note::Access(access, value, span) => {
                write!(f, "{access:?} {value:?} from {} to {}", millis(span.from), millis(span.to))
            }
            Note::Remark(text) => f.write_str(text),
        }
    }
}
