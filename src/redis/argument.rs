//! The arguments of scripts. They stay typed until they are sent, since a batch sends few of them.

use std::time::Duration;

use arcstr::{ArcStr, literal};
use smallvec::SmallVec;
use uuid::Uuid;

use crate::{
    store::MinHold,
    values::{ClaimId, Mode, Token, millis},
};

#[derive(Clone, PartialEq)]
pub(crate) enum Argument {
    Number(u64),
    /// A reading that only grows, and that may be taken at any time before the call is sent. So the
    /// latest in a batch serves all of it.
    Reading(u64),
    Text(ArcStr),
    Id(ClaimId),
    /// What a foreign lock knows a claim by.
    Mark {
        id: ClaimId,
        info: ArcStr,
    },
}

impl Argument {
    /// The one that serves for both, if either does.
    fn merge<'a>(&'a self, other: &'a Self) -> Option<&'a Self> {
        match (self, other) {
            (Self::Reading(own), Self::Reading(theirs)) if own < theirs => Some(other),
            (Self::Reading(_), Self::Reading(_)) => Some(self),
            _ => (self == other).then_some(self),
        }
    }

    /// Appends it as the scripts take it.
    pub fn write(&self, text: &mut String) {
        match self {
            Self::Number(number) | Self::Reading(number) => {
                text.push_str(itoa::Buffer::new().format(*number))
            }
            Self::Text(own) => text.push_str(own),
            Self::Id(id) => {
                text.push_str(id.client.simple().encode_lower(&mut Uuid::encode_buffer()));
                text.push('-');
                text.push_str(itoa::Buffer::new().format(id.serial));
            }
            Self::Mark { id, info } => {
                Self::Id(*id).write(text);
                text.push(' ');
                text.push_str(info);
            }
        }
    }
}

/// The type of a script's parameter.
pub(crate) trait ToArgument {
    fn to_argument(&self) -> Argument;
}

macro_rules! arguments {
    ($($type:ty => $convert:expr),* $(,)?) => {$(
        impl ToArgument for $type {
            #[inline]
            fn to_argument(&self) -> Argument {
                let convert: fn(&Self) -> Argument = $convert;
                convert(self)
            }
        }
    )*};
}

arguments! {
    Argument => Argument::clone,
    bool => |flag| Argument::Number((*flag).into()),
    u32 => |number| Argument::Number((*number).into()),
    u64 => |number| Argument::Number(*number),
    usize => |number| Argument::Number(*number as u64),
    Token => |token| Argument::Number((*token).into()),
    Duration => |span| Argument::Number(millis(*span)),
    &str => |text| Argument::Text((*text).into()),
    String => |text| Argument::Text(text.into()),
    ArcStr => |text| Argument::Text(text.clone()),
    Mode => |mode| Argument::Text(mode.word()),
    ClaimId => |id| Argument::Id(*id),
    MinHold => |kept| match kept {
        MinHold::Waived => Argument::Text(literal!("cancel")),
        MinHold::Honoured => Argument::Text(literal!("unlock")),
        MinHold::AtMost(span) => span.to_argument(),
    },
}

/// A number that is absent is 0.
impl<T: ToArgument> ToArgument for Option<T> {
    fn to_argument(&self) -> Argument {
        self.as_ref().map_or(Argument::Number(0), T::to_argument)
    }
}

/// Arguments as text, in one buffer.
pub(crate) struct Encoded {
    text: String,
    /// Where each ends in `text`.
    ends: Vec<usize>,
}

impl Encoded {
    /// Those of operations with `count` each, as `lua/lib/call.lua` takes them. Most are the same all
    /// through a batch, and each that is sent costs the server time to read.
    pub fn batch(header: &str, arguments: &[Argument], count: usize, is_cluster: bool) -> Self {
        let (first, rest) = arguments.split_at(count);
        let others = rest.chunks_exact(count.max(1));
        let mut opening = SmallVec::<[_; 10]>::new();
        let mut differing = Vec::new();
        for (index, own) in first.iter().enumerate() {
            let common = others.clone().try_fold(own, |common, other| common.merge(&other[index]));
            opening.push(common.unwrap_or(own));
            differing.extend(common.is_none().then_some(index));
        }
        let mut encoded = Self::with_capacity(1 + count + differing.len() * others.len());
        encoded.text.push_str(header);
        encoded.text.extend(differing.iter().map(|index| char::from(b'a' + *index as u8)));
        encoded.text.extend(is_cluster.then_some('*'));
        encoded.ends.push(encoded.text.len());
        opening.into_iter().for_each(|argument| encoded.push(argument));
        for other in others {
            differing.iter().for_each(|index| encoded.push(&other[*index]));
        }
        encoded
    }

    /// Those of one operation that does not care whether it is on a Cluster.
    pub fn lone(header: &str, arguments: &[Argument]) -> Self {
        Self::batch(header, arguments, arguments.len(), false)
    }

    fn with_capacity(count: usize) -> Self {
        const ID_BYTES: usize = 40;
        Self { text: String::with_capacity(ID_BYTES * count), ends: Vec::with_capacity(count) }
    }

    fn push(&mut self, argument: &Argument) {
        argument.write(&mut self.text);
        self.ends.push(self.text.len());
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let mut start = 0;
        self.ends
            .iter()
            .map(move |&end| &self.text.as_bytes()[std::mem::replace(&mut start, end)..end])
    }
}

#[cfg(test)]
mod tests {
    use super::{Argument::*, *};

    fn sent(arguments: &[Argument], count: usize) -> String {
        let encoded = Encoded::batch("", arguments, count, false);
        Vec::from_iter(encoded.iter().map(String::from_utf8_lossy)).join(",")
    }

    #[test]
    fn a_batch_repeats_only_what_differs() {
        let word = || Text("word".into());
        let batch = [Number(1), word(), Number(7), Number(2), word(), Number(7)];
        assert_eq!(sent(&batch, 3), "a,1,word,7,2");
        assert_eq!(sent(&batch[..3], 3), ",1,word,7");
        assert_eq!(sent(&[], 0), "");
    }

    #[test]
    fn the_latest_reading_serves_a_batch_unless_an_operation_has_none() {
        assert_eq!(sent(&[Reading(5), Reading(9), Reading(7)], 1), ",9");
        assert_eq!(sent(&[Reading(5), Reading(9), Number(0)], 1), "a,5,9,0");
    }
}
