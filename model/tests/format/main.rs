//! The snapshot file across releases: what earlier ones have saved, and what later ones may save.

mod growth;
#[path = "../../../tests/generated/job/mod.rs"]
mod job;
mod samples;
#[path = "../../../tests/generated/saving.rs"]
mod saving;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use whyhang_model::file::{decode, encode};
use whyhang_model::gap::Reason;
use whyhang_model::{CallLog, Gap, History, Rank, Segment, Snapshot};

use self::job::Generated;
use self::samples::Sampler;

const UPDATE: &str = "WHYHANG_UPDATE_FORMAT";

fn saved(name: &str) -> PathBuf {
    (Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format/saved")).join(name)
}

fn open(name: &str) -> Snapshot {
    decode(&fs::read(saved(name)).unwrap()[..]).unwrap_or_else(|error| {
        panic!(
            "{name} does not open: {error}. A new field needs #[serde(default)], and a renamed \
             field or variant needs #[serde(rename = \"its old name\")]."
        )
    })
}

/// A snapshot with every section, field and variant, and the list of these.
fn everything() -> (Snapshot, BTreeSet<String>) {
    let (mut sampler, mut all) = (Sampler::default(), Snapshot::default());
    for (rank, gap) in (0..).map(Rank).zip(sampler.samples::<Gap>()) {
        all.add_gap(gap, &rank.into());
    }
    let gaps = all.gaps.len() as u32;
    (sampler.samples().into_iter()).for_each(|part| all.merge(part));
    all.gaps.retain(|gap, _| gap.reason != Reason::Unknown);
    let sound = |(mut history, ranks): (History, _)| {
        history.length = history.checkpoints[0].number;
        history.segments[0] = Segment {
            first: 1,
            length: 2,
            cycle: vec![0],
        };
        (history, ranks)
    };
    all.histories = all.histories.into_iter().map(sound).collect();
    let sound = |(mut log, ranks): (CallLog, _)| {
        log.entries.iter_mut().for_each(|entry| entry.call = 0);
        (log, ranks)
    };
    all.collectives.logs = all.collectives.logs.into_iter().map(sound).collect();
    all.size = sampler.counter.max(gaps);
    (all, sampler.schema)
}

#[test]
fn format_2_changes_only_on_purpose() {
    let (snapshot, schema) = everything();
    let lost = |line: &&String| line.contains("option<option") || line.contains("option<()");
    assert_eq!(schema.iter().find(lost), None, "MessagePack has one nil");
    let bytes = encode(&snapshot).unwrap();
    assert_eq!(decode(&bytes[..]).unwrap(), snapshot);

    let update = std::env::var(UPDATE).unwrap_or_default();
    if update != "replace" {
        let listed = fs::read_to_string(saved("format2.schema")).unwrap();
        let listed = BTreeSet::from_iter(listed.lines().map(str::to_owned));
        let gone = Vec::from_iter(listed.difference(&schema));
        assert!(
            gone.is_empty(),
            "Saved files have these, which are renamed, retyped or gone: {gone:#?}\nKeep the old \
             names with #[serde(rename = \"...\")]. If no release has had them, or only a Rust \
             type's name has changed, run this test with {UPDATE}=replace."
        );
        let earlier = open("format2.whyhang");
        assert!(
            (earlier.gaps.keys()).all(|gap| gap.reason != Reason::Unknown),
            "A saved reason cannot be read. A new field needs #[serde(default)]."
        );
        if update != "add" {
            let added = Vec::from_iter(schema.difference(&listed));
            return assert!(
                added.is_empty() && earlier == snapshot,
                "The snapshot's types are reordered, or have gained these: {added:#?}\nFollow the \
                 rules in docs/formats.md, and run this test with {UPDATE}=add."
            );
        }
    }
    let lines = schema.iter().map(|line| format!("{line}\n"));
    fs::write(saved("format2.schema"), String::from_iter(lines)).unwrap();
    fs::write(saved("format2.whyhang"), bytes).unwrap();
}

/// The release of format 1 has saved the first file, with each of its fields and variants. The
/// second has the same snapshot in the first form of format 2. Neither is ever written again.
#[test]
fn the_oldest_files_of_both_formats_give_the_same_snapshot() {
    assert_eq!(open("format1.whyhang"), open("format1-as-format2.whyhang"));
}

#[test]
fn a_large_job_is_at_most_half_as_large_again_as_by_position() {
    for case in Generated::all(8) {
        let mut folded = Snapshot {
            size: case.size(),
            ..Snapshot::default()
        };
        let parts = (0..case.hosts).flat_map(|host| case.parts(host));
        parts.for_each(|part| folded.merge(part));
        for snapshot in [saving::without_folding(folded.clone()), folded] {
            let size = encode(&snapshot).unwrap().len();
            let positional = saving::positional_file(&snapshot).len();
            assert!(2 * size <= 3 * positional, "{case:?}: {size}, {positional}");
        }
    }
}

#[test]
fn a_file_gives_back_ranks_that_all_differ() {
    for case in Generated::halos(1) {
        let mut all = Snapshot {
            size: case.size(),
            ..Snapshot::default()
        };
        case.parts(0).into_iter().for_each(|part| all.merge(part));
        assert!(decode(&encode(&all).unwrap()[..]).unwrap() == all);
    }
}
