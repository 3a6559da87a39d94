//! What the report makes of waves, whichever vendor's they are.

use crate::support::gpu_nvidia::*;
use crate::support::*;

const MPI: Mpi = Mpi::OpenMpi4;

/// A job with these GPUs, of which the ranks `waiting` wait on theirs and the others in a barrier.
fn start(sandbox: &Sandbox, gpus: &[Core], waiting: &str) -> Job {
    build_job(sandbox, MPI, gpus);
    let command = MPI.job(gpus.len(), &format!("./app {waiting}"));
    let mut job = sandbox.start(&format!("whyhang run --gpu -- {command}"));
    job.await_ranks(gpus.len());
    job
}

#[test]
fn the_waits_lead_through_a_rank_to_its_kernels_line() {
    let (sandbox, cubin) = (Sandbox::new(), Cubin::halo("-lineinfo"));
    let idle = |rank| Core::of(&cubin, rank);
    let job = start(
        &sandbox,
        &[
            idle(0),
            idle(1).spinning(&cubin, 2).at_barrier(&cubin, 5),
            idle(2),
        ],
        "1",
    );
    let is_settled = |report: &Report| {
        report.blame() == ("gpu-kernel", "1") && report.findings[0].waiting == "0,2"
    };

    let unasked = sandbox.attach_until(job.process(), is_settled);
    unasked.assert_one_gap("waves", "1", "waits on a GPU");
    assert_eq!((&*unasked.verdict, unasked.waves.len()), ("stalled", 0));
    assert_eq!(
        unasked.site(1),
        Some(("app.c", line_of(APP, "waits for its GPU")))
    );

    let report = sandbox.attach(format!("{} --gpu --save saved", job.process()));
    let (finding, spins) = (&report.findings[0], line_of(HALO, "// spins"));
    assert!(
        is_settled(&report) && report.gaps_about("waves").is_empty(),
        "{report:?}"
    );
    assert!(
        finding
            .summary
            .contains(&format!("kernel stencil, with 2 waves at halo.cu:{spins}")),
        "{finding:?}"
    );
    let lines = finding
        .sites
        .iter()
        .filter(|site| site.file.as_deref() == Some("halo.cu"));
    assert_eq!(
        Vec::from_iter(lines.flat_map(|site| site.line)),
        [spins, line_of(HALO, "// meets")]
    );

    let text = sandbox.must("whyhang report saved");
    assert!(
        text.contains("Waves: 7 on the GPUs of 3 ranks") && text.contains("5 waves on rank 1"),
        "{text}"
    );
    assert!(text.contains(&format!("{spins} | ")), "{text}");
    assert!(text.lines().count() < 40, "{text}");
}

#[test]
fn where_all_wait_on_their_gpus_the_rank_with_other_waves_stands_out() {
    let (sandbox, cubin) = (Sandbox::new(), Cubin::halo("-lineinfo"));
    let gpus = [0, 1, 2].map(|rank| match rank {
        2 => Core::of(&cubin, rank).at_barrier(&cubin, 4),
        _ => Core::of(&cubin, rank).spinning(&cubin, 4),
    });
    let job = start(&sandbox, &gpus, "0 1 2");
    let report = sandbox.attach_until(format!("{} --gpu", job.process()), |r| {
        r.ranks_in("cudaStreamSynchronize") == "0-2" && r.verdict != "running"
    });
    assert_eq!(
        (report.blame(), &*report.findings[0].waiting),
        (("gpu-kernel", "2"), "0-1")
    );
}

#[test]
fn ranks_in_different_nccl_collectives_are_pointed_out() {
    let sandbox = Sandbox::new();
    let gpus = [
        (0, "AllReduce_Sum_f32"),
        (1, "Broadcast"),
        (2, "AllReduce_Sum_f32"),
    ]
    .map(|(rank, name)| {
        let cubin = Cubin::with_kernel(&format!("ncclDevKernel_{name}_RING_LL"));
        Core::of(&cubin, rank).spinning(&cubin, 4)
    });
    let job = start(&sandbox, &gpus, "0 1 2");
    let report = sandbox.attach_until(format!("{} --gpu", job.process()), |r| {
        r.ranks_in("cudaStreamSynchronize") == "0-2" && r.verdict == "stalled"
    });
    assert_eq!(report.blame(), ("gpu-collective-mismatch", "1"));
    assert!(
        report.findings[0]
            .summary
            .contains("rank 1 is in ncclDevKernel_Broadcast_RING_LL")
    );
}

#[test]
fn a_rank_that_has_skipped_a_collective_is_blamed_and_not_those_in_it() {
    let (sandbox, cubin) = (
        Sandbox::new(),
        Cubin::with_kernel("ncclDevKernel_AllReduce_Sum_f32_RING_LL"),
    );
    let busy = |rank| Core::of(&cubin, rank).spinning(&cubin, 4);
    let job = start(&sandbox, &[busy(0), Core::of(&cubin, 1), busy(2)], "0 2");
    let report = sandbox.attach_until(format!("{} --gpu", job.process()), |r| {
        r.ranks_in("cudaStreamSynchronize") == "0,2"
            && r.is_in(1, "MPI_Barrier")
            && r.verdict == "stalled"
    });
    assert_eq!(
        (report.blame(), report.findings.len()),
        (("gpu-collective-mismatch", "1"), 1)
    );
}

#[test]
fn dumps_that_the_command_sets_up_are_left_alone() {
    let job = MPI.job(1, "-x CUDA_ENABLE_COREDUMP_ON_EXCEPTION=1 env");
    let seen = Sandbox::new().must(&format!("HSA_ENABLE_DEBUG=0 whyhang run --gpu -- {job}"));
    assert!(
        !seen.contains("CUDA_COREDUMP_") && seen.contains("HSA_ENABLE_DEBUG=0"),
        "{seen}"
    );
}

#[test]
fn a_deadlocked_job_is_ended_although_a_wave_has_faulted() {
    let (outcome, report) =
        gpu_amd::sandbox().run_watched("--gpu", &gpu_amd::command(2, "cycle odd=fault"));
    assert!(
        outcome.status == Some(124) && !outcome.stderr.contains("--timeout"),
        "{outcome:?}"
    );
    let kinds = Vec::from_iter(report.findings.iter().map(|finding| &*finding.kind));
    assert_eq!(
        (&*report.verdict, &kinds[..]),
        ("crash", &["gpu-fault", "receive-cycle"][..])
    );
}
