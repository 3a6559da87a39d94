//! The launcher's work for a million generated ranks: decoding, merging, diagnosis and text, and
//! saving and loading their snapshot.

#[path = "../../tests/generated/mod.rs"]
pub mod generated;

use std::fs::File;
use std::io::{BufReader, BufWriter};
use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};
use whyhang_aggregator::{Detail, Report};

use self::generated::{Fault, Generated};
use crate::measure::{Goal, cpu, row};
use crate::saving;

const HOSTS: u32 = 8192;
const RUNS: usize = 5;
const HALO_RUNS: usize = 3;
/// `HOSTS,CASE,FILE` makes this process the child that reports on one case, so that its peak
/// memory is that case's alone.
const CHILD: &str = "WHYHANG_BENCH_SCALE";

pub fn a_million_ranks() {
    if let Ok(task) = std::env::var(CHILD) {
        return report_on(&task);
    }
    let program = std::env::current_exe().unwrap();
    for (index, whole) in Generated::all(HOSTS).enumerate() {
        let evidence = if whole.recorded {
            "records"
        } else {
            "queues only"
        };
        let (size, fault) = (whole.size(), whole.fault);
        let layout = if whole.cyclic {
            "round-robin"
        } else {
            "in blocks"
        };
        println!("\n{size} generated ranks {layout} on {HOSTS} hosts: {fault:?}, {evidence}");
        let inputs = [HOSTS, HOSTS / 10].map(|hosts| {
            let file = tempfile::NamedTempFile::new().unwrap();
            Generated { hosts, ..whole }.send_all(BufWriter::new(&file));
            (hosts, file)
        });
        let mut runs = [(); RUNS].map(|()| {
            let [[gathering, total, memory, used], [_, tenth, ..]] =
                inputs.each_ref().map(|(hosts, file)| {
                    let (file, program) = (file.path().display(), program.display());
                    let output = cpu(&format!(
                        "env {CHILD}={hosts},{index},{file} {program} scale"
                    ))
                    .0;
                    let mut figures = output.split_whitespace();
                    [(); 4].map(|()| figures.next().unwrap().parse::<f64>().unwrap())
                });
            [
                gathering,
                total - gathering,
                total,
                memory,
                total / tenth,
                used,
            ]
        });
        let [gathering, reporting, total, memory, ratio, used] = std::array::from_fn(|figure| {
            runs.sort_by(|a, b| a[figure].total_cmp(&b[figure]));
            runs[RUNS / 2][figure]
        });
        let sent = inputs[0].1.as_file().metadata().unwrap().len() as f64;
        row(
            "sent by each host",
            sent / f64::from(HOSTS),
            "B",
            Goal::None,
        );
        row("decoding and merging", gathering, "s", Goal::None);
        row("diagnosis and text", reporting, "s", Goal::None);
        row("time in all", total, "s", Goal::AtMost(1.0));
        row("CPU time in all", used, "s", Goal::None);
        row("peak memory", memory, "MiB", Goal::AtMost(1024.0));
        row(
            "time / time for a tenth of the ranks",
            ratio,
            "x",
            Goal::AtMost(15.0),
        );
        let links = BufReader::new(File::open(inputs[0].1.path()).unwrap());
        saving::beside_postcard(&whole.receive_all(links));
    }
    ranks_that_do_not_fold();
}

pub fn a_million_different_ranks() {
    let (program, first) = (
        std::env::current_exe().unwrap(),
        Generated::all(HOSTS).count(),
    );
    for (index, case) in (first..).zip(Generated::halos(HOSTS)) {
        let (size, fault) = (case.size(), case.fault);
        println!("\n{size} generated ranks on {HOSTS} hosts, no two alike: {fault:?}");
        let file = tempfile::NamedTempFile::new().unwrap();
        case.send_all(BufWriter::new(&file));
        let (path, program) = (file.path().display(), program.display());
        let mut runs = [(); HALO_RUNS].map(|()| {
            let output = cpu(&format!(
                "env {CHILD}={HOSTS},{index},{path} {program} scale"
            ))
            .0;
            let mut figures = output.split_whitespace();
            [(); 4].map(|()| figures.next().unwrap().parse::<f64>().unwrap())
        });
        runs.sort_by(|a, b| a[1].total_cmp(&b[1]));
        let [gathering, total, memory, used] = runs[HALO_RUNS / 2];
        let [sent, in_small_job] = [HOSTS, HOSTS / 16].map(|hosts| {
            let mut link = Vec::new();
            Generated { hosts, ..case }.send(hosts - 1, &mut link);
            link.len() as f64
        });
        for (what, value, unit, goal) in [
            ("sent by one host", sent, "B", Goal::None),
            (
                "that / that in a job of a sixteenth",
                sent / in_small_job,
                "x",
                Goal::AtMost(1.05),
            ),
            ("decoding and merging", gathering, "s", Goal::None),
            ("diagnosis and text", total - gathering, "s", Goal::None),
            ("time in all", total, "s", Goal::AtMost(3.0)),
            ("CPU time in all", used, "s", Goal::None),
            ("peak memory", memory, "MiB", Goal::AtMost(2048.0)),
        ] {
            row(what, value, unit, goal);
        }
    }
}

fn ranks_that_do_not_fold() {
    for mut case in Generated::all(HOSTS).filter(|case| case.fault == Fault::Ring) {
        // A million different records are more than a file may hold.
        let (hosts, evidence) = match case.recorded {
            true => (HOSTS / 32, "records"),
            false => (HOSTS, "queues only"),
        };
        case.hosts = hosts;
        println!(
            "\n{} generated ranks, no two alike: {evidence}",
            case.size()
        );
        let mut links = Vec::new();
        case.send_all(&mut links);
        saving::beside_postcard(&saving::without_folding(case.receive_all(&links[..])));
    }
}

fn report_on(task: &str) {
    let [hosts, index, path] = Vec::from_iter(task.splitn(3, ','))[..] else {
        panic!("{CHILD} is {task}");
    };
    let hosts = hosts.parse().unwrap();
    let mut cases = Generated::all(hosts).chain(Generated::halos(hosts));
    let case = cases.nth(index.parse().unwrap()).unwrap();
    let start = Instant::now();
    let snapshot = case.receive_all(BufReader::new(File::open(path).unwrap()));
    let gathering = start.elapsed().as_secs_f64();
    let report = Report::new(&snapshot, Detail::Program);
    let text = report.text();
    let total = start.elapsed().as_secs_f64();

    let used = Duration::from(clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID).unwrap());
    let status = procfs::process::Process::myself()
        .unwrap()
        .status()
        .unwrap();
    println!(
        "{gathering} {total} {} {}",
        status.vmhwm.unwrap() as f64 / 1024.0,
        used.as_secs_f64()
    );
    case.assert_diagnosed(&report, &text);
    // Freeing a million states would take seconds.
    std::process::exit(0);
}
