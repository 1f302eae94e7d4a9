//! Any name gives keys of its own in one slot, and no inbox message or ticket upsets its parser.

use percent_encoding::percent_decode_str;
use proptest::{prelude::*, sample::Index};
use uuid::Uuid;

use super::seeded;
use crate::{
    redis::{keys::Keys, message::Message},
    values::{ClaimId, ErrorKind, GrantId, Mode, Ticket},
};

/// Mostly the characters that mean something in a key.
const NAME: &str = "(%7B|%7D|%25|:queue|[%{}: \n\0]|\\PC){1,12}";

/// The part of a key that chooses its slot, by the rule in the cluster specification.
fn hash_tag(key: &str) -> &str {
    let tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}'));
    tag.map(|(tag, _)| tag).filter(|tag| !tag.is_empty()).unwrap_or(key)
}

fn mode() -> impl Strategy<Value = Mode> {
    prop_oneof![
        Just(Mode::Exclusive),
        Just(Mode::Shared),
        (1..=1_000_000_000_u32).prop_map(Mode::Permits)
    ]
}

prop_compose! {
    fn ticket()(client: u128, serial: u64, token in 1..1_u64 << 53, mode in mode(), name in NAME) -> Ticket {
        let id = ClaimId { client: Uuid::from_u128(client), serial };
        Ticket { name, mode, grant_id: GrantId { id, token: token.to_string().parse().unwrap() } }
    }
}

proptest! {
    #![proptest_config(seeded())]

    /// A name that can be read back from its slot's tag is shared with no other name.
    #[test]
    fn both_keys_have_the_whole_name_as_their_tag(prefix in "[^{}]{1,8}", name in NAME) {
        let keys = Keys::new(&prefix, &name);
        prop_assert_eq!(keys.share(&name), &*name);
        let tag = hash_tag(keys.record());
        prop_assert_eq!(percent_decode_str(tag).decode_utf8()?, name);
        prop_assert_eq!(keys.record(), format!("{prefix}:{{{tag}}}"));
        prop_assert_eq!(keys.second(), format!("{prefix}:{{{tag}}}:queue"));
        prop_assert_eq!(Keys::with_queue(keys.record()), keys);
    }

    #[test]
    fn a_grant_is_read_back_whatever_its_name(
        client: u128, serial: u64, token in 1..1_u64 << 53, stamp: u64, mode in mode(), name in NAME,
    ) {
        let (id, keys) = (ClaimId { client: Uuid::from_u128(client), serial }, Keys::new("app", &name));
        let (record, word) = (keys.record(), mode.word());
        let text = format!("granted {id} {token} {stamp} {word} {record}");
        let token = token.to_string().parse()?;
        let expected = Message::Granted { id, token, stamp, mode, record };
        prop_assert_eq!(Message::parse(text.as_bytes()), Some(expected));
    }

    /// Random bytes would never get past the first word, so this spoils a grant that is read.
    #[test]
    fn a_grant_with_one_bad_word_is_ignored(
        ticket in ticket(), stamp: u64, at in 0..5_usize, bad in "|-1|1\\.5|9{20}|x[!-~é]{0,3}", byte: Index,
    ) {
        let Ticket { name, mode, grant_id: GrantId { id, token } } = ticket;
        let text = format!("granted {id} {token} {stamp} {} {name}", mode.word());
        prop_assert!(Message::parse(text.as_bytes()).is_some());

        let mut words: Vec<_> = text.split(' ').collect();
        words[at] = &bad;
        let spoiled = words.join(" ");
        prop_assert_eq!(Message::parse(spoiled.as_bytes()), None);

        let cut_short = words[..at].join(" ");
        prop_assert_eq!(Message::parse(cut_short.as_bytes()), None);

        let mut not_utf8 = text.into_bytes();
        not_utf8.insert(byte.index(not_utf8.len() + 1), 0xff);
        prop_assert_eq!(Message::parse(&not_utf8), None);
    }

    #[test]
    fn a_damaged_message_is_ignored_or_names_a_real_id(
        text in "(granted|revoked) ([0-9a-f]{31,33}-[0-9]{0,21}|\\PC{0,40})( (-?[0-9]{1,22}|shared|\\PC{0,3})){0,5}",
    ) {
        if let Some(Message::Granted { id, .. } | Message::Revoked { id }) = Message::parse(text.as_bytes()) {
            prop_assert!(text.contains(&id.client.simple().to_string()));
        }
    }

    #[test]
    fn a_ticket_survives_printing_and_stray_white_space(ticket in ticket(), pad in "[ \t\r\n]{0,2}") {
        prop_assert_eq!(format!("{pad}{ticket}{pad}").parse::<Ticket>()?, ticket);
    }

    #[test]
    fn a_ticket_that_was_cut_short_is_refused(ticket in ticket(), cut: Index) {
        let text = ticket.to_string();
        let outcome = text[..cut.index(text.len())].parse::<Ticket>();
        prop_assert_eq!(outcome.map_err(|error| error.kind()), Err(ErrorKind::InvalidInput));
    }

    #[test]
    fn a_damaged_ticket_is_refused_or_is_another_ticket(
        ticket in ticket(), at: Index, removed in 0..3_usize, added in "([.%0-9F-]|\\PC){0,24}",
    ) {
        let mut text = ticket.to_string();
        let start = at.index(text.len());
        text.replace_range(start..text.len().min(start + removed), &added);
        match text.parse::<Ticket>() {
            Ok(other) => prop_assert_eq!(other.to_string().parse::<Ticket>()?, other),
            Err(error) => prop_assert_eq!(error.kind(), ErrorKind::InvalidInput),
        }
    }
}
