//! Ranks that have another root than whyhang, and other ids for their threads.

use crate::RING;
use crate::support::*;

const LOCK_ORDER: &str = "examples/cpp/lock_order.cpp";
const APP: &str = "/opt/solver/app";

/// Only `image` has the program, its debug file and its source. The compiler saw that in `/work`,
/// which is an absolute link.
fn image_of(mpi: Mpi, source: &str) -> Option<Sandbox> {
    let sandbox = can_use_root().then(Sandbox::new)?;
    sandbox.build(mpi, source, "-fdebug-prefix-map=$PWD=/work");
    sandbox.must(&format!(
        "objcopy --only-keep-debug app app.debug && strip app &&
         objcopy --add-gnu-debuglink=app.debug app && mkdir -p image/opt/solver &&
         mv app app.debug ready.h {} image/opt/solver && ln -s /opt/solver image/work &&
         for name in bin sbin lib lib64; do ln -s usr/$name image/$name; done",
        sandbox.fetch(source)
    ));
    sandbox.fetch("tests/programs/contain");
    Some(sandbox)
}

#[track_caller]
fn assert_quoted(sandbox: &Sandbox, words: &str) {
    let text = sandbox.must("whyhang report saved");
    assert!(text.contains(words), "{words:?} in {text}");
}

#[track_caller]
fn assert_attach_reads_the_ring(sandbox: &Sandbox, mpi: Mpi, container: &str) {
    let job = sandbox.launch(mpi, 2, &format!("{container} {APP}"));
    let options = format!("--save saved --interval 0.02 {}", job.process());
    let report = sandbox.attach_until(options, |report| {
        report.verdict != "running" && report.ranks_in("MPI_Recv") == "0-1"
    });
    let line = Some(("ring.c", line_of(RING, "@ring")));
    assert_eq!(report.site(1), line, "{container}: {:?}", report.gaps);
    report.assert_whole_stacks();
    assert_quoted(sandbox, "/* @ring */");
    sandbox.end_all();
}

#[track_caller]
fn assert_proven(sandbox: &Sandbox, job: &str, blame: (&str, &str), quote: &str) {
    let (outcome, report) = sandbox.run_watched("--grace 0 --save saved", job);
    assert_eq!(
        (outcome.status, &*report.verdict, report.blame()),
        (Some(124), "deadlock", blame),
        "{job}: {outcome:?} {:?}",
        report.findings
    );
    assert!(!outcome.stderr.contains("--timeout"), "{outcome:?}");
    assert!(!outcome.stderr.contains("LD_PRELOAD"), "{outcome:?}");
    assert_quoted(sandbox, quote);
}

#[test]
fn ranks_with_another_root_have_their_lines_and_the_recorder() {
    let mpi = Mpi::OpenMpi4;
    let Some(sandbox) = image_of(mpi, RING) else {
        return;
    };
    assert_attach_reads_the_ring(&sandbox, mpi, "unshare --mount ./contain chroot");
    let job = mpi.job(2, &format!("unshare --mount ./contain pivot {APP}"));
    assert_proven(&sandbox, &job, ("receive-cycle", "0-1"), "/* @ring */");

    let mut run = sandbox.start(&format!(
        "env XDG_CACHE_HOME=$PWD/hidden whyhang run --output /dev/null -- {job} 2>&1"
    ));
    let warning = run.await_line("whyhang: the recorder has not reached");
    assert!(warning.contains("container"), "{warning}");
}

#[test]
fn threads_with_other_ids_keep_their_calls_and_their_locks() {
    let mpi = Mpi::OpenMpi4;
    let Some(sandbox) = image_of(mpi, LOCK_ORDER) else {
        return;
    };
    let job = format!(
        "unshare --mount --pid --fork ./contain pivot {}",
        mpi.job(2, APP)
    );
    assert_proven(&sandbox, &job, ("mutex-cycle", "1"), "// hangs here");
}

#[test]
fn a_program_of_an_older_or_another_c_library_runs_with_the_recorder() {
    let sandbox = Sandbox::new();
    let source = sandbox.fetch("tests/programs/other_libc.c");
    let sysroot = cache("sysroot-2.17/x86_64-conda-linux-gnu/sysroot");
    sandbox.must(&format!(
        "musl-gcc -o musl {source} && export SYSROOT={} && {} -o old {source} \
         -Wl,--disable-new-dtags,-rpath,$SYSROOT/lib64,-dynamic-linker,$SYSROOT/lib64/ld-2.17.so",
        sysroot.display(),
        repository("packaging/cc").display()
    ));
    for program in ["old", "musl"] {
        let outcome = sandbox.run(&format!("whyhang run -- ./{program}"));
        assert_eq!(
            (outcome.status, &*outcome.stdout),
            (Some(3), "loaded 1, caught 1, alarm 1\n"),
            "{program}: {outcome:?}"
        );
    }
}

#[test]
fn an_image_needs_no_library_for_the_recorder_but_libc() {
    let sandbox = Sandbox::new();
    let needed = sandbox.must("whyhang run -- sh -c 'readelf -d $LD_PRELOAD' | grep NEEDED");
    assert_eq!(needed.lines().count(), 1, "{needed}");
    assert!(needed.contains("[libc.so.6]"), "{needed}");
}

/// Makes `image.sif`, and gives the start of a command line that runs it as an ordinary user's does.
/// The MPI library is the host's.
fn apptainer(sandbox: &Sandbox, definition: &str) -> String {
    let bin = cache("apptainer/bin").display().to_string();
    let apptainer = format!("env PATH={bin}:$PATH UCX_POSIX_USE_PROC_LINK=n apptainer --silent");
    let definition = format!("Bootstrap: localimage\nFrom: image\n{definition}");
    std::fs::write(sandbox.path("image.def"), definition).unwrap();
    sandbox.must(&format!(
        "mkdir -p image/{{usr,etc}} && {apptainer} build --force image.sif image.def"
    ));
    format!("{apptainer} exec --userns --bind /usr,/etc/alternatives,/etc/ld.so.cache")
}

#[test]
#[ignore = "soak"]
fn ranks_in_apptainer_have_their_lines_and_the_recorder() {
    for mpi in Mpi::DEBIAN {
        let Some(sandbox) = image_of(mpi, RING) else {
            return;
        };
        let exec = apptainer(&sandbox, "");
        // Without an overlay in front of it, the image's FUSE serves only the container.
        for options in ["", "--underlay"] {
            let container = format!("{exec} {options} image.sif");
            assert_attach_reads_the_ring(&sandbox, mpi, &container);
            let job = mpi.job(2, &format!("{container} {APP}"));
            assert_proven(&sandbox, &job, ("receive-cycle", "0-1"), "/* @ring */");
        }
        let job = format!("-- {}", mpi.job(2, &format!("{exec} image.sif {APP}")));
        let steps = [
            ("break exchange", "Breakpoint 1"),
            ("continue", "ranks 0-1"),
            ("list", "@ring"),
            ("print rank", "[1] 1"),
        ];
        sandbox.debug_expecting(&steps, &job);
    }
}

#[test]
#[ignore = "soak"]
fn a_job_in_apptainer_with_nothing_of_the_hosts_has_the_recorder() {
    let mpi = Mpi::Mpich;
    let Some(sandbox) = image_of(mpi, LOCK_ORDER) else {
        return;
    };
    let exec = apptainer(&sandbox, "%environment\nexport LD_PRELOAD=libm.so.6\n");
    let exec = format!("{exec} --containall --env UCX_POSIX_USE_PROC_LINK=n");
    let job = format!("{exec} image.sif {}", mpi.job(2, APP));
    assert_proven(&sandbox, &job, ("mutex-cycle", "1"), "// hangs here");

    let preload = |options: &str| {
        sandbox.must(&format!(
            "whyhang run -- {exec} {options} image.sif printenv LD_PRELOAD"
        ))
    };
    assert!(preload("").starts_with("libm.so.6:/.singularity.d/libs/libwhyhang"));
    // On a cluster with two kinds of processor, the recorder's path has `$PLATFORM` in it.
    let mixed = sandbox.must(&format!(
        "printf '#!/bin/sh\necho a Arch=x86_64; echo b Arch=aarch64' >scontrol; chmod +x scontrol
         PATH=$PWD:$PATH whyhang run -- {exec} image.sif sh -c 'echo $LD_PRELOAD' srun"
    ));
    assert!(mixed.ends_with("/libs/libwhyhang-recorder.so\n"), "{mixed}");
    assert_eq!(preload("--no-eval"), "libm.so.6\n");
    // As in an image whose C library the recorder does not fit.
    assert_eq!(
        preload("--bind /usr/bin/false:/usr/bin/dash"),
        "libm.so.6:\n"
    );
}
