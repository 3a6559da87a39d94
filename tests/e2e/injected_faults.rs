//! Faults injected into software that we did not write. `scripts/setup soak` installs it.

use std::fs;

use crate::support::{Mpi, Report, Sandbox, eventually, line_of};

const MPI: Mpi = Mpi::OpenMpi4;

fn path(name: &str) -> String {
    format!("tests/programs/real/{name}")
}

/// The job's output must be the same as without whyhang, and nothing may be reported.
#[track_caller]
fn assert_healthy(sandbox: &Sandbox, job: &str) {
    let plain = sandbox.must(job);
    let (outcome, report) = sandbox.run_watched("", job);
    assert_eq!((outcome.status, &*report.verdict), (Some(0), "finished"));
    assert_eq!(outcome.stdout, plain);
    assert!(
        report.findings.is_empty() && !outcome.stderr.contains("whyhang: "),
        "{outcome:?}"
    );
}

#[track_caller]
fn deadlock(sandbox: &Sandbox, job: &str) -> Report {
    let (outcome, report) = sandbox.run_watched("--grace 0 --stall-after 5", job);
    assert_ne!(outcome.status, Some(0), "{outcome:?}");
    report
}

/// Each fault is the program's argument and the mark of its branch, its culprit, and a word of
/// its finding.
#[track_caller]
fn assert_faults(sandbox: &Sandbox, name: &str, program: &str, faults: &[(&str, &str, &str)]) {
    assert_healthy(sandbox, &MPI.job(3, &format!("{program} healthy")));
    let comment = if name.ends_with(".py") { "#" } else { "//" };
    for &(fault, culprit, word) in faults {
        let report = deadlock(sandbox, &MPI.job(3, &format!("{program} {fault}")));
        let first = &report.findings[0];
        let branch = line_of(&path(name), &format!("{comment} {fault}"));
        assert_eq!(first.culprits, culprit, "{first:#?}");
        assert!(first.points_to(name, branch), "{fault}: {first:#?}");
        assert!(first.words().contains(word), "{fault}: {first:#?}");
    }
}

#[track_caller]
fn assert_python_faults(name: &str, faults: &[(&str, &str, &str)]) {
    let sandbox = Sandbox::new();
    let program = format!("/usr/bin/python3 {}", sandbox.fetch(&path(name)));
    assert_faults(&sandbox, name, &program, faults);
}

#[test]
#[ignore = "soak"]
fn petsc_from_c() {
    let (sandbox, name) = (Sandbox::new(), "petsc_newton.c");
    sandbox.build(MPI, &path(name), "$(pkg-config --cflags --libs petsc)");
    assert_faults(&sandbox, name, "./app", &[("skip", "1", "VecNorm")]);
}

#[test]
#[ignore = "soak"]
fn petsc4py() {
    let faults = [
        ("assembly", "1", "MatAssemblyBegin"),
        ("norm", "2", "VecNorm"),
        ("exit", "1", "MPI_Barrier"),
    ];
    assert_python_faults("petsc_heat.py", &faults);
}

#[test]
#[ignore = "soak"]
fn fenicsx() {
    let faults = [
        ("assembly", "1", "MatAssemblyBegin"),
        ("total", "2", "allreduce"),
    ];
    assert_python_faults("fenics_poisson.py", &faults);
}

#[test]
#[ignore = "soak"]
fn h5py() {
    assert_python_faults("h5py_frames.py", &[("empty", "1", "H5Dwrite")]);
}

#[test]
#[ignore = "soak"]
fn lammps() {
    let sandbox = Sandbox::new();
    let input = sandbox.fetch(&path("melt.lammps"));
    let lmp = |extra| format!("lmp -in {input} -screen none -var steps 200 -var extra {extra}");
    let healthy = MPI.job(3, &lmp(0));
    assert_healthy(&sandbox, &format!("sh -c '{healthy} && cat energy.txt'"));

    let report = deadlock(
        &sandbox,
        &MPI.job(2, &format!("{} : -n 1 {}", lmp(0), lmp(1))),
    );
    let first = &report.findings[0];
    assert_eq!(first.culprits, "2", "{first:#?}");
    assert!(first.words().contains("Group::count"), "{first:#?}");
}

#[test]
#[ignore = "soak"]
fn gromacs() {
    let sandbox = Sandbox::new();
    let topology = "#include \"oplsaa.ff/forcefield.itp\"\n#include \"oplsaa.ff/spce.itp\"\n\
                    [ system ]\nwater\n[ molecules ]\n";
    fs::write(sandbox.path("topol.top"), topology).unwrap();
    let settings = "dt=0.001\ncoulombtype=PME\nrcoulomb=0.7\nrvdw=0.7\n";
    fs::write(sandbox.path("grompp.mdp"), settings).unwrap();
    sandbox.must("gmx solvate -cs spc216 -box 3 -o conf.gro -p topol.top && gmx grompp -maxwarn 3");
    let mdrun = "gmx_mpi mdrun -ntomp 1 -npme 0 -reprod -nobackup";
    let healthy = MPI.job(2, &format!("{mdrun} -nsteps 200"));
    assert_healthy(&sandbox, &format!("sh -c '{healthy} && cksum confout.gro'"));

    let endless = MPI.job(2, &format!("{mdrun} -nsteps -1 -v"));
    let job = sandbox.start(&format!("{endless} 2>progress"));
    eventually(|| {
        let progress = fs::read_to_string(sandbox.path("progress")).unwrap_or_default();
        progress.contains("step 100").then_some(()).ok_or(progress)
    });
    let pid = sandbox.attach(job.process()).pids[&1];
    let ranks = sandbox.processes_named("gmx_mpi").into_iter();
    ranks
        .filter(|rank| rank.0 == pid)
        .for_each(|rank| rank.stop());
    let report = sandbox.attach_until(job.process(), |report| report.verdict == "stalled");
    assert_eq!(report.blame(), ("stopped", "1"));
    let first = &report.findings[0];
    assert!(
        first.sites.iter().all(|site| site.function.is_some()),
        "{first:#?}"
    );
    assert!(!first.summary.contains("gmx_mpi+"), "{first:#?}");
}

#[test]
#[ignore = "soak"]
fn a_mismatch_that_intel_mpi_lets_complete() {
    for mpi in [Mpi::Intel, Mpi::IntelAbi] {
        let sandbox = Sandbox::new();
        sandbox.build(mpi, "examples/c/collective_mismatch.c", "");
        let report = deadlock(&sandbox, &mpi.job(4, "./app"));
        assert_eq!(report.blame(), ("collective-mismatch", "2"));
        assert!(
            report.findings[0].summary.contains("collective call 41"),
            "{report:#?}"
        );
    }
}
