//! The job keeps its own variables, wherever it sets them, and gains the recorder.

use crate::support::*;

/// Shows what a rank has, with the recorder's path and the run's name cut short.
const SHOW: &str = r#"#!/bin/sh
echo "$MINE|$LD_PRELOAD|${WHYHANG_RUN%-*}" | sed 's,/[^:|]*libwhyhang[^:|]*,recorder,'
"#;
const BOTH: &str = "|libm.so.6:recorder|whyhang";

/// Runs `line` in a script that the command does not name. Each of two ranks must show `expected`.
#[track_caller]
fn assert_ranks_have(cluster: &Cluster, line: &str, expected: &str) {
    cluster.write("show", SHOW);
    cluster.write("outer", "#!/bin/sh\n./inner\n");
    cluster.write("inner", &format!("#!/bin/sh\n{line} ./show\n"));
    let outcome = undelayed(|| cluster.run("whyhang run -- ./outer"));
    assert_eq!(
        (outcome.status, &*outcome.stdout),
        (Some(0), &*format!("{expected}\n{expected}\n")),
        "{line}: {outcome:?}"
    );
    // Open MPI has a warning of its own now and then, about its remote shell.
    assert!(!outcome.stderr.contains("whyhang"), "{line}: {outcome:?}");
}

/// One rank beside the launcher, and one on another host.
fn mpirun(mpi: Mpi) -> String {
    format!("{} -host login,n1 -n 2", mpi.launcher())
}

#[test]
fn open_mpi_starts_with_any_list_of_its_own() {
    let Some(cluster) = Cluster::up() else { return };
    cluster.write("tune", "-x MINE=kept\n-x LD_PRELOAD=libm.so.6\n");
    cluster.must("mkdir -p other/.openmpi");
    cluster.write(
        "other/.openmpi/mca-params.conf",
        "mca_base_env_list = MINE=kept\n",
    );
    let list = "'MINE=kept;LD_PRELOAD=libm.so.6'";
    let (ours, both) = ("kept|recorder|whyhang", &*format!("kept{BOTH}"));
    for mpi in [Mpi::OpenMpi4, Mpi::OpenMpi5] {
        let tuned = match mpi {
            Mpi::OpenMpi4 => both,
            // That file is read last, and the recorder is not worth the user's value.
            _ => "kept|libm.so.6|whyhang",
        };
        for (before, options, expected) in [
            ("", "--mca mca_base_env_list MINE=kept", ours),
            ("", &*format!("--mca mca_base_env_list {list}"), both),
            (&*format!("OMPI_MCA_mca_base_env_list={list}"), "", both),
            ("HOME=$PWD/other", "", ours),
            ("", "--tune tune", tuned),
            ("MINE=kept", "-x MINE -x LD_PRELOAD=libm.so.6", both),
            ("LD_PRELOAD=libm.so.6:$LD_PRELOAD", "-x LD_PRELOAD", BOTH),
            ("LD_PRELOAD=libm.so.6", "-x LD_PRELOAD", "|libm.so.6|"),
        ] {
            let line = format!("{before} {} {options}", mpirun(mpi));
            // Only the rank beside mpirun inherits the run's name.
            let unnamed = if expected.ends_with('|') {
                "env -u WHYHANG_RUN"
            } else {
                ""
            };
            assert_ranks_have(&cluster, &format!("{line} {unnamed}"), expected);
        }
    }
    // Only version 5 takes both.
    let options = "--mca mca_base_env_list MINE=kept -x LD_PRELOAD=libm.so.6";
    assert_ranks_have(
        &cluster,
        &format!("{} {options}", mpirun(Mpi::OpenMpi5)),
        both,
    );
}

#[test]
fn hydra_and_srun_keep_a_preload_that_a_script_gives() {
    let Some(cluster) = Cluster::up() else { return };
    let hydra = mpirun(Mpi::Mpich);
    let unrecorded = "|libm.so.6|whyhang";
    for (line, expected) in [
        (&*format!("{hydra} -genv LD_PRELOAD libm.so.6"), BOTH),
        (&format!("{hydra} -env LD_PRELOAD=libm.so.6"), BOTH),
        (&format!("{hydra} env LD_PRELOAD=libm.so.6"), unrecorded),
        ("srun -N2 --export=ALL,LD_PRELOAD=libm.so.6", BOTH),
        ("srun -N2 --export LD_PRELOAD=libm.so.6,all", BOTH),
        ("SLURM_EXPORT_ENV=ALL,LD_PRELOAD=libm.so.6 srun -N2", BOTH),
        ("srun -N2 --export=PATH,LD_PRELOAD=libm.so.6", "|libm.so.6|"),
        ("LD_PRELOAD=libm.so.6 srun -N2", unrecorded),
    ] {
        assert_ranks_have(&cluster, line, expected);
    }
    let options = "--export=ALL,ASAN_OPTIONS=a=1 printenv ASAN_OPTIONS";
    let seen = cluster.must(&format!("whyhang run -- srun {options}"));
    assert_eq!(seen, "a=1:verify_asan_link_order=0");
}

#[test]
fn where_the_recorder_cannot_go_safely_the_job_runs_without_it() {
    let Some(cluster) = Cluster::up() else { return };
    let job = "mpirun.openmpi -host n1 sh -c 'echo \"[$LD_PRELOAD]\"'";
    let assert_without = |before: &str, preloads: &str, why: &str| {
        let outcome = cluster.run(&format!("{before} whyhang run -- {job}"));
        assert_eq!((outcome.status, outcome.stdout.trim()), (Some(0), preloads));
        let said = &outcome.stderr;
        assert!(
            said.contains("without the recorder") && said.contains(why),
            "{said}"
        );
        let strict = cluster.run(&format!("{before} whyhang run --strict -- {job}"));
        strict.assert_refused(&[why]);
    };
    cluster.write(".bashrc", "export LD_PRELOAD=libm.so.6\n");
    assert_without("", "[libm.so.6]", "a login on n1 preloads libm.so.6");
    let both = cluster.must(&format!("LD_PRELOAD=libm.so.6 whyhang run -- {job}"));
    assert!(both.starts_with("[libm.so.6:/"), "{both}");

    cluster.must("rm .bashrc");
    cluster.must("root@n1: mount -o remount,noexec /tmp");
    assert_without("cd /tmp; XDG_CACHE_HOME=/tmp/cache", "[]", "noexec");
}

#[test]
fn a_sanitized_program_starts_though_a_script_replaces_its_options() {
    let sandbox = Sandbox::new();
    sandbox.must("echo 'int main(void) {}' | gcc -fsanitize=address -xc - -o app");
    sandbox.must("whyhang run -- env ASAN_OPTIONS=detect_leaks=0 ./app");
}
