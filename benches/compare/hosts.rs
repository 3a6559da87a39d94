//! What the launcher's own process takes for hundreds of real agents, and for thousands of links.

#[path = "../../tests/generated/stand_in.rs"]
pub mod stand_in;

use crate::measure::{Goal, row};
use crate::scale::generated;
use crate::support::*;

/// Another number of hosts than 200, from 20 to 250.
const HOSTS_VARIABLE: &str = "WHYHANG_BENCH_HOSTS";
const RANKS_PER_HOST: usize = 2;
const HOST_TIMEOUT: f64 = 10.0;
/// All hosts share this machine's cores, so starting them takes longer than on a cluster.
const PATIENT: &str = "--host-timeout 60";

struct Usage {
    cpu: f64,
    wall: f64,
    threads: f64,
    files: f64,
    memory: f64,
}

impl Usage {
    /// Of a command that `usage.c` has run, and that has complained of nothing.
    #[track_caller]
    fn of(outcome: &Outcome, words: &str) -> Self {
        let report = outcome.stdout.replace('\n', " ");
        let figures = outcome.stderr.strip_prefix("usage: ");
        let Some(figures) = figures.filter(|_| report.contains(words)) else {
            panic!("{words}: {outcome:?}");
        };
        let mut figures = figures.split_whitespace();
        let mut next = || figures.next().unwrap().parse().unwrap();
        Self {
            cpu: next(),
            wall: next(),
            threads: next(),
            files: next(),
            memory: next(),
        }
    }

    fn print(&self, what: &str) {
        for (figure, value, unit) in [
            ("wall time", self.wall, "s"),
            ("launcher's CPU time", self.cpu * 1e3, "ms"),
            ("launcher's threads", self.threads, ""),
            ("launcher's open files", self.files, ""),
            ("launcher's memory", self.memory, "MiB"),
        ] {
            row(&format!("{what}: {figure}"), value, unit, Goal::None);
        }
    }
}

fn hosts() -> usize {
    std::env::var(HOSTS_VARIABLE).map_or(200, |count| count.parse().unwrap())
}

fn build_usage(sandbox: &Sandbox) {
    let source = sandbox.fetch("benches/compare/usage.c");
    sandbox.must(&format!("gcc -O2 -o usage {source}"));
}

fn cluster(title: &str) -> Option<Cluster> {
    println!("\n{title}");
    let Some(cluster) = Cluster::with_hosts(hosts()) else {
        println!("  not measured: the cluster needs root");
        return None;
    };
    build_usage(&cluster.sandbox);
    (cluster.sandbox).build(Mpi::OpenMpi4, "benches/compare/sleeper.c", "");
    Some(cluster)
}

/// Gives the command that attaches to a new job on the first `hosts` hosts.
fn submit(cluster: &Cluster, hosts: usize) -> String {
    let ranks = hosts * RANKS_PER_HOST;
    let options = format!("-w 'n[1-{hosts}]' -N{hosts} --ntasks-per-node={RANKS_PER_HOST}");
    let id = cluster.submit(&options, ranks, "srun --mpi=none ./app");
    format!("./usage whyhang attach --slurm {id}")
}

/// The run with the median CPU time.
fn measure(cluster: &Cluster, attach: &str, hosts: usize, runs: usize) -> Usage {
    let words = format!("{} ranks on {hosts} hosts", hosts * RANKS_PER_HOST);
    let run = |_| {
        Usage::of(
            &cluster.run(&format!("{attach} --samples 1 {PATIENT}")),
            &words,
        )
    };
    let mut all = Vec::from_iter((0..runs).map(run));
    all.sort_by(|a, b| a.cpu.total_cmp(&b.cpu));
    all.swap_remove(runs / 2)
}

/// For a job on a tenth of the hosts, and for one on all.
fn compare(cluster: &Cluster, options: &str, runs: usize) {
    let [few, many] = [hosts() / 10, hosts()].map(|hosts| {
        let attach = format!("{} {options}", submit(cluster, hosts));
        let usage = measure(cluster, &attach, hosts, runs);
        usage.print(&format!("{hosts} hosts"));
        // It holds all memory of its nodes.
        cluster.must("scancel --me");
        usage.cpu
    });
    let what = "launcher's CPU time / that for a tenth of the hosts";
    row(what, many / few, "x", Goal::AtMost(12.0));
}

pub fn over_direct_links() {
    let Some(cluster) = cluster("Real agents on Slurm hosts, over direct links") else {
        return;
    };
    compare(&cluster, "", 3);
}

pub fn over_mpi() {
    let Some(cluster) = cluster("Real agents on Slurm hosts, with --transport mpi") else {
        return;
    };
    let Some(daemon) = option_env!("CARGO_BIN_EXE_whyhang-mpi").filter(|_| cfg!(feature = "mpi"))
    else {
        return println!("  not measured: it needs --features whyhang/mpi");
    };
    (cluster.sandbox).must(&format!("strip -o bin/whyhang-mpi {daemon}"));
    compare(&cluster, "--transport mpi", 1);
}

pub fn with_lost_hosts() {
    let (many, count) = (hosts(), hosts() / 20);
    let title = format!("{count} of {many} Slurm hosts lost, with --host-timeout {HOST_TIMEOUT}");
    let Some(cluster) = cluster(&title) else {
        return;
    };
    let attach = submit(&cluster, many);
    let lost = (1..=count).map(|at| format!("ip link set to-n{} down", 20 * at - 3));
    let cut_off = format!("root@master: {}", Vec::from_iter(lost).join("; "));
    let words = format!("on {} hosts", many - count);
    let whole = measure(&cluster, &attach, many, 1).wall;
    row("wall time with no host lost", whole, "s", Goal::None);
    let attach = format!("{attach} --host-timeout {HOST_TIMEOUT}");

    let mut look = cluster.start(&format!("{attach} --samples 2 --interval 3"));
    let connected = format!("ss -tnpH state established | grep -c whyhang | grep -cx {many}");
    cluster.await_output(&connected, "1");
    cluster.must(&cut_off);
    let since = std::time::Instant::now();
    Usage::of(&look.finish(), &words);
    let waited = since.elapsed().as_secs_f64();
    row(
        "lost once connected: from then to the exit",
        waited,
        "s",
        Goal::AtMost(HOST_TIMEOUT),
    );

    let before = Usage::of(&cluster.run(&format!("{attach} --samples 1")), &words).wall;
    row("lost before the start: wall time", before, "s", Goal::None);
    row(
        "the same, less the time with none lost",
        before - whole,
        "s",
        Goal::AtMost(HOST_TIMEOUT),
    );
}

pub fn with_simulated_links() {
    println!("\nSimulated agents behind remote shells, under ulimit -n 1024");
    let sandbox = Sandbox::new();
    build_usage(&sandbox);
    let [few, many] = [200, 2000].map(|hosts| {
        let (attach, words) = stand_in::prepare(&sandbox.path("shell"), "", hosts);
        let outcome = sandbox.run(&format!(
            "ulimit -n 1024; {} ./usage {attach}",
            stand_in::alone()
        ));
        assert!(!outcome.stdout.contains("Gaps"), "{outcome:?}");
        let usage = Usage::of(&outcome, &words);
        usage.print(&format!("{hosts} links"));
        usage
    });
    let added = many.threads - few.threads;
    row(
        "threads at 2000 links, less those at 200",
        added,
        "",
        Goal::AtMost(0.0),
    );
}
