//! How whyhang learns where a library keeps its queues, and that it is never silently wrong.

use crate::queues::cases::{BASIC, ON_COMMUNICATORS, QUEUES, await_messages};
use crate::support::*;

const WHEEL_UCX: MpiStack = Mpi::MpichWheel.over(Transport::Ucx);
const WHEEL_LIBFABRIC: MpiStack = Mpi::MpichWheel.over(Transport::Libfabric);

fn sandbox_for(mpi: Mpi) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.build(mpi, QUEUES, "-rdynamic");
    sandbox
}

/// The report, and whether a calibration was announced.
fn attach_once(sandbox: &Sandbox, job: &Job) -> (Report, bool) {
    let outcome = sandbox.run(&format!("whyhang attach --format json {}", job.process()));
    assert_eq!((outcome.status, outcome.complaints()), (Some(0), vec![]));
    (
        Report::parse(&outcome.stdout),
        outcome.stderr.contains(CALIBRATING),
    )
}

#[test]
fn it_is_announced_runs_once_and_runs_again_for_a_damaged_recipe() {
    let sandbox = sandbox_for(Mpi::Mpich);
    let job = sandbox.launch(Mpi::Mpich, 3, "./app basic");
    let before = sandbox.must("ls -A");
    assert!(attach_once(&sandbox, &job).1);
    assert_eq!(sandbox.must("ls -A | grep -v ^.cache"), before);
    await_messages(&sandbox, &job, &BASIC);
    assert!(!attach_once(&sandbox, &job).1);

    sandbox.must("sed -i '2s/[0-9]\\+/8/' .cache/whyhang/recipes/*/*");
    let (report, has_calibrated) = attach_once(&sandbox, &job);
    assert!(has_calibrated);
    assert_eq!(Message::lines(&report.messages), BASIC);
}

#[test]
fn it_leaves_no_shared_memory_behind() {
    if can_use_root() {
        let sandbox = sandbox_for(Mpi::MpichWheel);
        let job = sandbox.launch(Mpi::MpichWheel, 3, "./app basic");
        let left = sandbox.must(&format!(
            "unshare --mount sh -c 'mount -t tmpfs none /dev/shm && \
             whyhang attach --samples 1 {} >report && ls /dev/shm'",
            job.process()
        ));
        assert_eq!(left, "");
        assert!(!attach_once(&sandbox, &job).1);
    }
}

#[test]
fn a_recorded_job_is_reported_without_one() {
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::Mpich, crate::RING, "");
    let (outcome, report) = sandbox.run_watched("--grace 0", &Mpi::Mpich.job(2, "./app"));
    assert_eq!(report.verdict, "deadlock");
    assert!(!outcome.stderr.contains(CALIBRATING), "{outcome:?}");
}

/// A job that has loaded its libraries, with a spy on its search path that only a new process finds.
fn job_with_spy(sandbox: &Sandbox, failure: &str) -> Job {
    sandbox.build(Mpi::Mpich, QUEUES, "-rdynamic");
    let settings = "env LD_LIBRARY_PATH=$PWD/spy SLURM_JOB_NAME=mine UCX_LOG_FILE=$PWD/job.log";
    let job = sandbox.launch(Mpi::Mpich, 3, &format!("{settings} ./app basic"));
    let source = sandbox.fetch("tests/programs/spy_library.c");
    // With the real library behind it, MPICH finds all the symbols that it needs.
    sandbox.must(&format!(
        "mkdir spy; cp $(ldd app | awk '/libhwloc/ {{ print $3 }}') spy/real.so
         sed -i s/libhwloc.so.15/libhwloc.so.XX/ spy/real.so; mv spy/real.so spy/libhwloc.so.XX
         cc -shared -fPIC -DNOTES=\\\"$PWD/notes\\\" -DFAIL={failure} -o spy/libhwloc.so.15 {source} \
           -Wl,--no-as-needed spy/libhwloc.so.XX"
    ));
    job
}

#[test]
fn it_runs_as_the_ranks_owner_cannot_reach_the_job_and_costs_a_gap_if_it_crashes() {
    let sandbox = Sandbox::ordinary_user();
    let job = job_with_spy(&sandbox, "abort");
    let report = match can_use_root() {
        true => sandbox.attach_as_root(&job),
        false => sandbox.attach(job.process()),
    };
    report.assert_one_gap("queues", "0-2", "SIGABRT");
    let (notes, owner) = (sandbox.must("cat notes"), sandbox.must("id -u"));
    let mut users = notes.lines().filter_map(|line| line.strip_prefix("uid "));
    assert!(
        notes.starts_with("uid ") && users.all(|uid| uid == owner.trim()),
        "{notes}"
    );
    for of_the_job in ["SLURM_", "HYDRA", "MPI_LOCALRANKID", "job.log"] {
        assert!(!notes.contains(of_the_job), "{notes}");
    }
    assert!(
        notes.contains("\nCUDA_VISIBLE_DEVICES=\n") && notes.contains("\nUCX_NET_DEVICES=lo\n")
    );

    // The failure is not remembered.
    sandbox.must("rm -r spy");
    await_messages(&sandbox, &job, &BASIC);
}

#[test]
#[ignore = "soak"]
fn one_that_hangs_is_ended_at_its_deadline() {
    let sandbox = Sandbox::new();
    let job = job_with_spy(&sandbox, "pause");
    let report = sandbox.attach(job.process());
    report.assert_one_gap("queues", "0-2", "30 s");
    assert_eq!(report.ranks_in("MPI_Waitall"), "0");
    let spy = sandbox.path("spy/libhwloc.so.15");
    let users = format!("grep -ls {} /proc/[0-9]*/maps", spy.display());
    eventually(|| {
        Some(sandbox.run(&users).stdout)
            .filter(|it| !it.is_empty())
            .map_or(Ok(()), Err)
    });
}

#[test]
fn a_core_gets_a_cached_recipe_of_its_own_transport_and_never_a_calibration() {
    let sandbox = sandbox_for(Mpi::MpichWheel);
    let program = format!("{} ./app communicators", cores::SMALL);
    for (stack, folder) in [(WHEEL_UCX, "ucx"), (WHEEL_LIBFABRIC, "ofi")] {
        let job = sandbox.launch(stack, 4, &program);
        let settled = format!("XDG_CACHE_HOME=$PWD/{folder}.cache whyhang attach --format json");
        eventually(|| {
            let report = Report::parse(&sandbox.must(&format!("{settled} {}", job.process())));
            let lines = Message::lines(&report.messages);
            (lines == ON_COMMUNICATORS)
                .then_some(())
                .ok_or(format!("{lines:?}"))
        });
        cores::gcore(&sandbox, &job, folder);
        sandbox.end_all();
    }
    for (folder, other) in [("ucx", "ofi"), ("ofi", "ucx")] {
        let (own, _) = cores::report_with(
            &sandbox,
            &format!("XDG_CACHE_HOME=$PWD/{folder}.cache"),
            folder,
        );
        assert_eq!(
            Message::lines(&own.messages),
            ON_COMMUNICATORS,
            "{:?}",
            own.gaps
        );

        let traced =
            format!("strace -f -e trace=execve -o trace env XDG_CACHE_HOME=$PWD/{other}.cache");
        let (foreign, _) = cores::report_with(&sandbox, &traced, folder);
        foreign.assert_one_gap("queues", "0-3", "core");
        assert_eq!(foreign.queues_read, "");
        assert!(!sandbox.must("cat trace").contains("calibrat"));
    }
}

#[test]
#[ignore = "soak"]
fn a_recipe_from_another_transport_is_not_used() {
    let sandbox = sandbox_for(Mpi::MpichWheel);
    for stack in [WHEEL_UCX, WHEEL_LIBFABRIC] {
        let job = sandbox.launch(stack, 3, "./app basic");
        assert!(attach_once(&sandbox, &job).1, "{stack:?}");
        await_messages(&sandbox, &job, &BASIC);
        sandbox.end_all();
    }
}

#[test]
fn a_library_that_speaks_pmi_2_is_calibrated() {
    let sandbox = sandbox_for(Mpi::Mvapich);
    let job = sandbox.launch(Mpi::Mvapich, 3, "env MPIR_CVAR_PMI_VERSION=2 ./app basic");
    await_messages(&sandbox, &job, &BASIC);
}

#[test]
fn several_vcis_are_right_or_a_gap() {
    reads_several_vcis(&[Mpi::MpichWheel.into()]);
}

#[test]
#[ignore = "soak"]
fn several_vcis_over_a_network_are_right_or_a_gap() {
    reads_several_vcis(&[WHEEL_UCX, WHEEL_LIBFABRIC]);
}

fn reads_several_vcis(stacks: &[MpiStack]) {
    let sandbox = sandbox_for(Mpi::MpichWheel);
    for &stack in stacks {
        let program = "env MPIR_CVAR_CH4_NUM_VCIS=4 ./app communicators multiple";
        let job = sandbox.launch(stack, 4, program);
        let report = sandbox.attach_until(job.process(), |report| {
            let is_right = Message::lines(&report.messages) == ON_COMMUNICATORS;
            report.ranks_in("MPI_Waitall") == "0-3" && (is_right || report.queues_read.is_empty())
        });
        if report.queues_read.is_empty() {
            report.assert_one_gap("queues", "0-3", "VCI");
        }
        sandbox.end_all();
    }
}

#[test]
fn peers_are_world_ranks_across_hosts() {
    reads_peers_across_hosts(&[(Mpi::Mpich.into(), "")]);
}

#[test]
#[ignore = "soak"]
fn peers_are_world_ranks_across_hosts_on_other_stacks() {
    reads_peers_across_hosts(&[
        (Mpi::OpenMpi4.over(Transport::Ucx), ""),
        (Mpi::MpichWheel.into(), ""),
        (
            Mpi::MpichWheel.into(),
            "env MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER=tcp",
        ),
    ]);
}

fn reads_peers_across_hosts(stacks: &[(MpiStack, &str)]) {
    let Some(cluster) = Cluster::up() else { return };
    for &(stack, settings) in stacks {
        let MpiStack { mpi, .. } = stack;
        cluster.sandbox.build(mpi, QUEUES, "-rdynamic");
        let mpirun = Cluster::mpirun(stack, &["n1", "n2"]);
        let (_job, pid) = cluster.launch(4, &format!("{mpirun} {settings} ./app communicators"));
        let report = cluster.report_until(&format!("whyhang attach {pid}"), |report| {
            Message::lines(&report.messages) == ON_COMMUNICATORS
        });
        assert!(
            report.hosts.len() == 2 && report.gaps.is_empty(),
            "{report:?}"
        );
        cluster.must(&format!("kill {pid}"));
        cluster.await_output("root@master: pgrep -cx app", "0");
    }
}

#[test]
#[ignore = "soak"]
fn intel_mpi_is_never_calibrated() {
    let sandbox = sandbox_for(Mpi::Intel);
    let job = sandbox.launch(Mpi::Intel, 3, "./app basic");
    let (report, has_calibrated) = attach_once(&sandbox, &job);
    assert!(!has_calibrated && report.queues_read.is_empty());
    report.assert_one_gap("queues", "0-2", "open source");
}
