//! Files as a later whyhang might save them, and damaged ones that pass the checksum.

use std::sync::LazyLock;

use proptest::prelude::*;
use rmpv::Value;
use whyhang_model::file::{self, FileError};
use whyhang_model::gap::{OwnFault, Reason};
use whyhang_model::{Gap, GapKind, Rank, RankSet, Snapshot};

static EVERYTHING: LazyLock<Snapshot> = LazyLock::new(|| crate::everything().0);

fn content(snapshot: &Snapshot) -> Vec<u8> {
    file::decompress(&file::encode(snapshot).unwrap()[file::BODY_OFFSET..])
        .unwrap()
        .unwrap()
}

fn open(version: u32, body: &[u8]) -> Result<Snapshot, FileError> {
    file::decode(&file::with_header(version, body).unwrap()[..])
}

fn bytes(value: &Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    rmpv::encode::write_value(&mut bytes, value).unwrap();
    bytes
}

/// `edit` gets the list of what is required, and the sections.
fn edited(
    snapshot: &Snapshot,
    edit: impl FnOnce(&mut Value, &mut Value),
) -> Result<Snapshot, FileError> {
    let content = content(snapshot);
    let mut input = &content[..];
    let [mut required, mut sections] =
        [(); 2].map(|()| rmpv::decode::read_value(&mut input).unwrap());
    edit(&mut required, &mut sections);
    open(
        2,
        &file::compress(&[bytes(&required), bytes(&sections)].concat()).unwrap(),
    )
}

fn entries(value: &mut Value) -> &mut Vec<(Value, Value)> {
    let Value::Map(entries) = value else {
        panic!("{value}")
    };
    entries
}

fn items(value: &mut Value) -> &mut Vec<Value> {
    let Value::Array(items) = value else {
        panic!("{value}")
    };
    items
}

fn field<'a>(value: &'a mut Value, name: &str) -> &'a mut Value {
    let mut entries = entries(value).iter_mut();
    &mut entries.find(|(key, _)| *key == name.into()).unwrap().1
}

fn map(key: &str, value: Value) -> Value {
    Value::Map(vec![(key.into(), value)])
}

/// Inner values first.
fn walk(value: &mut Value, visit: &mut impl FnMut(&mut Value)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| walk(item, visit)),
        Value::Map(entries) => (entries.iter_mut()).for_each(|(key, item)| {
            walk(key, visit);
            walk(item, visit);
        }),
        _ => {}
    }
    visit(value);
}

fn add_field_to_each_struct(value: &mut Value) {
    walk(value, &mut |value| {
        let Value::Map(entries) = value else { return };
        let name = entries.first().and_then(|(key, _)| key.as_str());
        // serde's own `Duration` is closed.
        if name.is_some_and(|name| name.starts_with(char::is_lowercase) && name != "secs") {
            entries.insert(
                0,
                (
                    "later".into(),
                    map("Deep", vec![Value::Nil, 1.into()].into()),
                ),
            );
        }
    });
}

fn packed(ranks: &str) -> Value {
    let bytes = rmp_serde::to_vec(&ranks.parse::<RankSet>().unwrap()).unwrap();
    rmpv::decode::read_value(&mut &bytes[..]).unwrap()
}

#[test]
fn new_sections_and_fields_are_skipped() {
    let read = edited(&EVERYTHING, |_, sections| {
        for row in items(field(sections, "gaps")) {
            let saved = field(row, "reason");
            let mut reason = rmpv::decode::read_value(&mut saved.as_slice().unwrap()).unwrap();
            add_field_to_each_struct(&mut reason);
            *saved = bytes(&reason).into();
        }
        add_field_to_each_struct(sections);
        assert_eq!(entries(sections)[0].0, "later".into());
    });
    assert_eq!(read.unwrap(), *EVERYTHING);
}

#[test]
fn entries_that_differ_only_in_a_new_field_keep_all_their_ranks() {
    let mut snapshot = EVERYTHING.clone();
    let other = Rank(snapshot.size);
    snapshot.size += 1;
    let read = edited(&snapshot, |_, sections| {
        for path in [
            "states",
            "messages",
            "exit.ranks",
            "gpus.tables",
            "gpus.waves",
        ] {
            let table = entries(path.split('.').fold(&mut *sections, field));
            let mut key = table[0].0.clone();
            add_field_to_each_struct(&mut key);
            table.push((key, packed(&other.to_string())));
        }
        // The same ranks have a second thread.
        let threads = items(field(sections, "threads"));
        let mut thread = threads[0].clone();
        add_field_to_each_struct(&mut thread);
        threads.push(thread);
    });
    let firsts = [
        snapshot.states.values_mut().next(),
        snapshot.messages.values_mut().next(),
        snapshot.exit.as_mut().unwrap().ranks.values_mut().next(),
        snapshot.gpus.tables.values_mut().next(),
        snapshot.gpus.waves.values_mut().next(),
    ];
    firsts
        .into_iter()
        .for_each(|ranks| ranks.unwrap().insert(other));
    let ((thread, copies), ranks) = snapshot.threads.pop_first().unwrap();
    snapshot.threads.insert((thread, 2 * copies), ranks);
    assert_eq!(read.unwrap(), snapshot);
}

#[test]
fn unknown_reasons_stay_gaps_of_their_kinds() {
    let with_gaps = |gaps: &[(GapKind, Reason, &str)]| Snapshot {
        size: 9,
        gaps: (gaps.iter().cloned())
            .map(|(kind, reason, ranks)| (Gap::new(kind, reason), ranks.parse().unwrap()))
            .collect(),
        ..Snapshot::default()
    };
    let known = (GapKind::Queues, OwnFault::NoThread.into(), "8");
    let read = edited(&with_gaps(std::slice::from_ref(&known)), |_, sections| {
        for (kind, reason, ranks) in [
            ("Queues", bytes(&"Later".into()), "0"),
            ("Queues", bytes(&map("Later", map("path", "a".into()))), "1"),
            ("Queues", bytes(&map("OwnFault", "Later".into())), "2-3"),
            ("Size", b"\x81\xa8OwnFault".repeat(100_000), "3"),
        ] {
            items(field(sections, "gaps")).push(Value::Map(vec![
                ("kind".into(), kind.into()),
                ("reason".into(), reason.into()),
                ("ranks".into(), packed(ranks)),
            ]));
        }
    });
    let queues = (GapKind::Queues, Reason::Unknown, "0-3");
    let size = (GapKind::Size, Reason::Unknown, "3");
    assert_eq!(read.unwrap(), with_gaps(&[known, queues, size]));
}

const UPGRADE: &str = "it holds `Later`, which this whyhang does not know; upgrade whyhang";

#[test]
fn any_other_unknown_variant_asks_for_an_upgrade() {
    let variant = |value: &Value| {
        let name = value
            .as_str()
            .filter(|name| name.starts_with(char::is_uppercase));
        name.map(str::to_owned)
    };
    let mut names = std::collections::BTreeSet::new();
    let collect = |_: &mut _, all: &mut _| walk(all, &mut |value| names.extend(variant(value)));
    edited(&EVERYTHING, collect).unwrap();
    assert!(
        ["Team", "Timer", "Silent", "Offset"]
            .iter()
            .all(|&name| names.contains(name))
    );
    for name in names {
        let read = edited(&EVERYTHING, |_, sections| {
            walk(sections, &mut |value| {
                if value.as_str() == Some(&name) {
                    *value = "Later".into();
                }
            });
        });
        assert_eq!(read.unwrap_err().to_string(), UPGRADE, "{name}");
    }
}

#[test]
fn what_is_marked_as_required_is_not_skipped() {
    let read = edited(&EVERYTHING, |required, _| {
        assert!(items(required).contains(&"states.doubts".into()));
        items(required).push("Later".into());
    });
    assert_eq!(read.unwrap_err().to_string(), UPGRADE);

    let read = edited(&Snapshot::default(), |required, _| {
        assert_eq!(*items(required), []);
        items(required).push("\x1b[2J".repeat(1000).into());
    });
    let message = read.unwrap_err().to_string();
    assert!(
        message.len() < 250 && !message.contains('\x1b'),
        "{message}"
    );
}

#[test]
fn deep_nesting_and_huge_lengths_are_damage() {
    for value in [
        vec![0x91; 500_000],
        b"\xdd\xff\xff\xff\xff".into(),
        b"\xc6\xff\xff\xff\xff".into(),
    ] {
        for section in [b"\xa5later", b"\xa5hosts"] {
            let content = [b"\x90\x81", &section[..], &value].concat();
            let read = open(2, &file::compress(&content).unwrap());
            assert!(matches!(read, Err(FileError::Damaged)), "{read:?}");
        }
    }
}

proptest! {
    #[test]
    fn changed_content_is_refused_or_can_be_saved_again(
        version in 1..=2u32,
        changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        static ORIGINALS: LazyLock<[Vec<u8>; 2]> = LazyLock::new(|| {
            let first = std::fs::read(crate::saved("format1.whyhang")).unwrap();
            [first[file::BODY_OFFSET..].into(), content(&EVERYTHING)]
        });
        let mut changed = ORIGINALS[version as usize - 1].clone();
        for (at, byte) in changes {
            *at.get_mut(&mut changed) = byte;
        }
        let body = if version == 1 { changed } else { file::compress(&changed).unwrap() };
        if let Ok(read) = open(version, &body) {
            prop_assert_eq!(file::decode(&file::encode(&read).unwrap()[..]).unwrap(), read);
        }
    }
}
