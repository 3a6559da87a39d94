//! `whyhang check` as a user meets it. The checker's own tests have the rules for each kind of fault.

mod hosts;
mod races;

use std::fs;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::support::*;

const CHECKED: &str = "tests/programs/checked.c";
const CHECK: &str = "whyhang check --timeout 90 --output report.json";
/// Those of `checked.c faults`, each with the marks of the lines that it must name.
const FAULTS: [(&str, &[&str]); 6] = [
    ("buffered-send", &["@cycle"]),
    ("changed-send-buffer", &["@changed"]),
    ("collective-mismatch", &["@operation"]),
    ("leak", &["@leak"]),
    ("type-mismatch", &["@jump ", "@jumper", "@float"]),
    ("unreceived-message", &["@lost"]),
];

pub struct Checked {
    outcome: Outcome,
    report: Report,
    json: Value,
}

impl Checked {
    #[track_caller]
    fn read(sandbox: &Sandbox, outcome: Outcome) -> Self {
        let text = fs::read_to_string(sandbox.path("report.json"));
        let text = text.unwrap_or_else(|_| panic!("{outcome:?}"));
        fs::remove_file(sandbox.path("report.json")).unwrap();
        assert_no_folder(sandbox);
        Self {
            outcome,
            report: Report::parse(&text),
            json: serde_json::from_str(&text).unwrap(),
        }
    }

    #[track_caller]
    fn assert_is(&self, status: i32, verdict: &str) {
        let found = (self.outcome.status, &*self.report.verdict);
        assert_eq!(
            found,
            (Some(status), verdict),
            "{:?} {:#}",
            self.outcome,
            self.json
        );
    }

    /// Among the findings that the traces have given.
    #[track_caller]
    fn assert_has_faults(&self, faults: &[(&str, &[&str])]) {
        let all = self.report.findings.iter().enumerate();
        let traced = all.filter(|(index, _)| self.json["findings"][index]["occurrences"].is_u64());
        let mut findings = Vec::from_iter(traced.map(|(_, finding)| finding));
        findings.sort_by_key(|finding| &finding.kind);
        let kinds = Vec::from_iter(findings.iter().map(|it| &*it.kind));
        assert_eq!(
            kinds,
            Vec::from_iter(faults.iter().map(|it| it.0)),
            "{findings:#?}"
        );
        for (finding, (_, marks)) in findings.iter().zip(faults) {
            let is_named = |mark: &&str| finding.points_to("checked.c", line_of(CHECKED, mark));
            assert!(marks.iter().all(is_named), "{finding:#?}");
        }
    }
}

#[track_caller]
fn check(sandbox: &Sandbox, options: &str, job: &str) -> Checked {
    Checked::read(sandbox, sandbox.run(&format!("{CHECK} {options} -- {job}")))
}

fn folders(sandbox: &Sandbox) -> String {
    sandbox.run("ls -d traces.whyhang-*").stdout
}

#[track_caller]
fn assert_no_folder(sandbox: &Sandbox) {
    assert_eq!(folders(sandbox), "");
}

/// The names of the elements that say why tests have not passed.
fn junit_problems(xml: &str) -> Vec<String> {
    let document = roxmltree::Document::parse(xml).unwrap();
    let cases = document
        .descendants()
        .filter(|it| it.has_tag_name("testcase"));
    let problems = cases.filter_map(|case| case.first_element_child());
    problems.map(|it| it.tag_name().name().to_owned()).collect()
}

fn sarif(sandbox: &Sandbox) -> Value {
    let text = sandbox.must("whyhang report saved --format sarif");
    serde_json::from_str::<Value>(&text).unwrap()["runs"][0].take()
}

fn finds_every_fault(mpi: Mpi) -> (Sandbox, Checked) {
    let sandbox = Sandbox::new();
    sandbox.build(mpi, CHECKED, "");
    let checked = assert_finds_every_fault(&sandbox, mpi);
    (sandbox, checked)
}

pub fn assert_finds_every_fault(sandbox: &Sandbox, mpi: Mpi) -> Checked {
    let checked = check(sandbox, "--save saved", &mpi.job(2, "./app faults"));
    checked.assert_is(123, "unsafe");
    // UCX warns there of the message that is never received.
    assert!(checked.outcome.stdout.lines().any(|line| line == "done"));
    checked.assert_has_faults(&FAULTS);
    assert_eq!(checked.json["check"]["complete"], true, "{mpi:?}");
    checked
}

#[test]
fn the_faults_of_a_job_that_finishes_are_in_every_format_and_can_be_suppressed() {
    let (sandbox, checked) = finds_every_fault(Mpi::Mpich);
    // The snapshot needs no binary and no source.
    sandbox.must("rm app checked.c");
    let again = sandbox.must("whyhang report saved --format json");
    assert_eq!(serde_json::from_str::<Value>(&again).unwrap(), checked.json);
    for format in ["text", "html"] {
        let text = sandbox.must(&format!("whyhang report saved --format {format}"));
        assert!(
            text.contains("Unsafe:") && text.contains("/* @float */"),
            "{text}"
        );
    }
    let junit = "whyhang report saved --output report.xml";
    let problems =
        |options| junit_problems(&sandbox.must(&format!("{junit} {options}; cat report.xml")));
    assert_eq!(problems(""), ["failure"; 6]);
    let results = sarif(&sandbox)["results"].take();
    let leak = (results.as_array().unwrap().iter()).find(|it| it["ruleId"] == "leak");
    let place = &leak.unwrap()["locations"][0]["physicalLocation"];
    assert_eq!(place["region"]["startLine"], line_of(CHECKED, "@leak"));

    let rules = format!(
        "# known\r\nLeak: checked.c:{}\r\ntype_mismatch: jump_*\r\nbuffered-send: hecked.c\r\n",
        line_of(CHECKED, "@leak")
    );
    fs::write(sandbox.path("some"), rules).unwrap();
    let text = sandbox.must("whyhang report saved --suppressions some --format json");
    let json: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(json["findings"].as_array().unwrap().len(), 4, "{json:#}");
    assert_eq!(
        json["check"]["unused_suppressions"][0],
        "buffered-send: hecked.c"
    );
    fs::write(sandbox.path("all"), "*: checked.c").unwrap();
    assert_eq!(problems("--suppressions all"), ["skipped"; 6]);
    fs::write(sandbox.path("wrong"), "\nleeks: a").unwrap();
    let refused = sandbox.run("whyhang check --suppressions wrong -- touch started");
    refused.assert_refused(&["line 2", "leak"]);
    assert!(!sandbox.path("started").exists());
}

#[test]
#[ignore = "soak"]
fn the_faults_are_found_on_every_library() {
    use Mpi::*;
    for mpi in [
        OpenMpi4, OpenMpi5, MpichCh3, Mpich5, Mpich5Abi, MpichWheel, Mvapich, Intel, IntelAbi,
    ] {
        let (sandbox, _) = finds_every_fault(mpi);
        check(&sandbox, "", &mpi.job(2, "./app healthy 1000")).assert_is(0, "finished");
    }
}

#[test]
fn a_hang_or_a_crash_is_reported_as_under_run_and_then_the_faults() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::Mpich);
    sandbox.build(mpi, CHECKED, "");
    // Until a job has ended, a message may yet be received and an object be freed.
    // The histories of `run` show the collectives already.
    let certain = [FAULTS[0], FAULTS[1], FAULTS[4]];
    let hang = check(&sandbox, "--grace 0", &mpi.job(2, "./app hang"));
    hang.assert_is(124, "deadlock");
    assert!(hang.report.findings[0].points_to("checked.c", line_of(CHECKED, "@hang")));
    assert!(hang.report.findings[0].points_to("checked.c", line_of(CHECKED, "@float")));
    hang.assert_has_faults(&certain);
    let crash = check(&sandbox, "", &mpi.job(2, "./app crash"));
    assert_eq!(
        (&*crash.report.verdict, crash.report.blame().1),
        ("crash", "1")
    );
    assert!(crash.report.gaps_about("check").is_empty());
    assert!(![Some(0), Some(123)].contains(&crash.outcome.status));
    crash.assert_has_faults(&certain);
}

#[test]
fn a_check_that_is_cut_short_never_passes() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::Mpich);
    sandbox.build(mpi, CHECKED, "");
    let job = mpi.job(2, "./app healthy 20");
    // Two jobs of a script are checked each by itself, and the script's status stays.
    let whole = check(&sandbox, "", &format!("sh -c '{job}; {job}; exit 7'"));
    whole.assert_is(7, "finished");
    let summary = &whole.json["check"];
    assert!(
        summary["complete"] == true && summary["jobs"] == 2,
        "{summary}"
    );
    assert!(whole.report.findings.is_empty() && whole.report.gaps.is_empty());

    let one_untraced = format!(
        "{} : -n 1 env -u WHYHANG_TRACE ./app healthy 20",
        mpi.job(1, "./app healthy 20")
    );
    for (options, job, output) in [
        (
            "--trace-limit 64K",
            &*format!("{} ./app healthy 20000", mpi.job(2, "env")),
            "done\n",
        ),
        ("", &one_untraced, "done\n"),
        ("", "true", ""),
    ] {
        let cut = check(&sandbox, &format!("--save saved {options}"), job);
        cut.assert_is(125, "finished");
        assert_eq!(cut.outcome.stdout, output);
        assert!(cut.report.findings.is_empty() && !cut.report.gaps_about("check").is_empty());
        assert_eq!(cut.json["check"]["complete"], false);
        for format in ["text", "html"] {
            let text = sandbox.must(&format!("whyhang report saved --format {format}"));
            assert!(text.contains("the check is incomplete"), "{text}");
        }
        assert_eq!(
            junit_problems(&sandbox.must("whyhang report saved --format junit")),
            ["error"]
        );
        assert_eq!(
            sarif(&sandbox)["invocations"][0]["executionSuccessful"],
            false
        );
    }
}

#[test]
#[ignore = "soak"]
fn a_full_disk_ends_the_checking_and_not_the_job() {
    if !can_use_root() {
        return;
    }
    let (sandbox, mpi) = (Sandbox::new(), Mpi::Mpich);
    sandbox.build(mpi, CHECKED, "");
    let script = format!(
        "mkdir small; unshare -m sh -c 'mount -t tmpfs -o size=1m none small && \
         TMPDIR=$PWD/small {CHECK} --trace-limit 1G -- {}'",
        mpi.job(2, "./app healthy 200000")
    );
    let full = Checked::read(&sandbox, sandbox.run(&script));
    full.assert_is(125, "finished");
    assert!(full.outcome.stdout == "done\n" && full.report.findings.is_empty());
    assert!(full.report.gaps[0].why.contains("could not be written"));
}

#[test]
fn the_traces_are_private_and_go_however_whyhang_ends() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::Mpich);
    sandbox.build(mpi, CHECKED, "");
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let mut job = sandbox.start(&format!("{CHECK} -- {}", mpi.job(2, "./app wait")));
        job.await_ranks(2);
        assert_eq!(sandbox.must("stat -c %a traces.whyhang-*"), "700\n");
        job.process().signal(signal);
        eventually(|| {
            Some(folders(&sandbox))
                .filter(|it| !it.is_empty())
                .map_or(Ok(()), Err)
        });
    }
}

#[test]
fn a_fault_inside_a_library_counts_only_on_request() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::Mpich);
    sandbox.build(mpi, "tests/programs/checked_library.c", "-g0 -shared -fPIC");
    sandbox.must("mv app libsolver.so");
    sandbox.build(mpi, CHECKED, "-DLIBRARY $PWD/libsolver.so");
    let checked = check(&sandbox, "--save saved", &mpi.job(2, "./app library"));
    checked.assert_is(0, "finished");
    let inside = &checked.json["check"]["library_findings"][0];
    assert!(inside["library"] == "libsolver.so" && inside["kind"] == "buffered-send");
    let counted = "whyhang report saved --format json --include-libraries";
    let report = Report::parse(&sandbox.must(counted));
    assert_eq!(report.verdict, "unsafe");
    assert!(report.findings[0].points_to("checked.c", line_of(CHECKED, "@library")));
    let silenced = sandbox.must(&format!("{counted} --suppressions <(echo '*: libsolver')"));
    assert_eq!(Report::parse(&silenced).verdict, "finished");
}

#[track_caller]
pub fn assert_finds_cycle(sandbox: &Sandbox, source: &str, job: &str) -> Checked {
    let checked = check(sandbox, "", job);
    checked.assert_is(123, "unsafe");
    let [finding] = &checked.report.findings[..] else {
        panic!("{:#}", checked.json)
    };
    let site = (finding.sites[0].file.as_deref(), finding.sites[0].line);
    assert_eq!(
        site,
        (source.rsplit('/').next(), Some(line_of(source, "@cycle")))
    );
    checked
}

#[test]
fn python_has_its_own_lines() {
    const SCRIPT: &str = "tests/programs/checked.py";
    let sandbox = Sandbox::new();
    let program = format!("{} {}", python::DEBIAN, sandbox.fetch(SCRIPT));
    let checked = assert_finds_cycle(&sandbox, SCRIPT, &Mpi::OpenMpi4.job(2, &program));
    assert!(checked.report.findings[0].points_to("checked.py", line_of(SCRIPT, "@caller")));
}

#[test]
#[ignore = "soak"]
fn cpp_and_fortran_have_their_own_lines() {
    for mpi in Mpi::DEBIAN {
        for source in ["tests/programs/checked.cpp", "tests/programs/checked.f90"] {
            for flags in ["-O0", "-O2"] {
                let sandbox = Sandbox::new();
                sandbox.build(mpi, source, flags);
                assert_finds_cycle(&sandbox, source, &mpi.job(2, "./app"));
            }
        }
    }
}
