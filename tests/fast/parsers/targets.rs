//! The parsers that we wrote, each as a function of arbitrary bytes. The property tests and the
//! fuzzer share them.

use std::io::Write;

use whyhang_agent::{dumps, postmortem};
use whyhang_aggregator::{Detail, Report};
use whyhang_cluster::hosts;
use whyhang_model::check::PathId;
use whyhang_model::{Rank, Snapshot, file};
use whyhang_trace::Trace;

/// Says whether the input was accepted. No input may make it panic, hang or exhaust memory.
pub type Parser = fn(&[u8]) -> bool;

pub const PARSERS: [(&str, Parser); 9] = [
    ("snapshots", snapshot),
    ("cores", core),
    ("cuda-cores", cuda_core),
    ("amd-cfi", amd_cfi),
    ("expressions", expression),
    ("host-lists", host_list),
    ("flight-recorders", flight_recorder),
    ("nccl-answers", nccl_answer),
    ("traces", traces),
];

/// The first byte says what the rest is: format 1's body, format 2's content, or its blocks. The
/// header is added here, since no mutation would get past its checksum.
fn snapshot(input: &[u8]) -> bool {
    let file = match input {
        [1, body @ ..] => file::with_header(1, body),
        [2, content @ ..] => file::with_header(2, &file::compress(content).unwrap()),
        [3, blocks @ ..] => file::with_header(2, blocks),
        _ => Ok(input.to_vec()),
    };
    let Ok(snapshot) = file::decode(&file.unwrap()[..]) else {
        return false;
    };
    assert!(file::decode(&file::encode(&snapshot).unwrap()[..]).unwrap() == snapshot);
    render(&snapshot);
    true
}

fn render(snapshot: &Snapshot) {
    let report = Report::new(snapshot, Detail::Full);
    let formats = [Report::text, Report::json, Report::html, Report::dot];
    assert!(formats.iter().all(|format| !format(&report).is_empty()));
}

fn core(input: &[u8]) -> bool {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(input).unwrap();
    let options = postmortem::Options {
        search: postmortem::SearchPaths::default(),
        queue_library: None,
    };
    let result = postmortem::read(&[file.path().to_owned()], &options);
    let snapshot = result.ok().and_then(|(snapshot, _)| snapshot);
    snapshot
        .inspect(render)
        .is_some_and(|snapshot| !snapshot.threads.is_empty())
}

/// As the dump of rank 1, beside a sound one.
fn flight_recorder(input: &[u8]) -> bool {
    let folder = tempfile::tempdir().unwrap();
    let sound = include_bytes!("../flight_recorder/trace_0");
    std::fs::write(folder.path().join("trace_0"), sound).unwrap();
    std::fs::write(folder.path().join("trace_1"), input).unwrap();
    let snapshot = dumps::read(&[folder.path().to_owned()]).unwrap().unwrap();
    assert!(snapshot.is_consistent());
    render(&snapshot);
    snapshot.collectives.logged.len() == 2
}

fn nccl_answer(input: &[u8]) -> bool {
    let Ok(collectives) = whyhang_gpu::nccl::read_status_bytes(input, 3) else {
        return false;
    };
    let snapshot = Snapshot {
        size: 3,
        collectives,
        ..Snapshot::default()
    };
    assert!(snapshot.is_consistent());
    render(&snapshot);
    !snapshot.collectives.counts.is_empty() && !snapshot.collectives.faults.is_empty()
}

/// Those of a job's ranks, one after the other.
fn traces(mut input: &[u8]) -> bool {
    let mut ranks = Vec::new();
    while let Ok(trace) = Trace::read(input) {
        ranks.push((Rank(ranks.len() as u32), trace.bytes()));
        input = &input[trace.bytes().len()..];
    }
    let size = ranks.len().max(4) as u32;
    let traces = whyhang_checker::Traces {
        size,
        ranks: &ranks,
        path: &|_, site| PathId(site),
    };
    let outcome = whyhang_checker::check(traces);
    for race in outcome.trials.iter().take(2) {
        whyhang_checker::has_followed(traces, &race.order);
    }
    let is_whole = !outcome.gaps.keys().any(|reason| reason.cuts_short());
    let mut snapshot = Snapshot {
        size,
        check: Some(outcome.check),
        ..Snapshot::default()
    };
    for (reason, ranks) in outcome.gaps {
        snapshot.add_gap(reason.gap(), &ranks);
    }
    assert!(snapshot.is_consistent());
    render(&snapshot);
    is_whole
}

fn cuda_core(input: &[u8]) -> bool {
    let snapshot = whyhang_gpu::nvidia::read_core_bytes(input).ok();
    snapshot.is_some_and(|snapshot| !snapshot.gpus.waves.is_empty())
}

fn amd_cfi(input: &[u8]) -> bool {
    let unwind = |is_eh_frame| whyhang_gpu::amd::unwind_from_each_entry(input, is_eh_frame);
    unwind(true) + unwind(false) > 0
}

fn expression(input: &[u8]) -> bool {
    whyhang_eval::Expression::parse(&String::from_utf8_lossy(input)).is_ok()
}

fn host_list(input: &[u8]) -> bool {
    let Ok(list) = hosts::parse(&String::from_utf8_lossy(input)) else {
        return false;
    };
    // The names go to ssh and srun.
    assert!(list.iter().all(|host| hosts::is_name(host)), "{list:?}");
    true
}
