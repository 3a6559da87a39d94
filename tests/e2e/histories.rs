//! What the recorder remembers of collective calls.

use whyhang_model::{CodeAddress, CommunicatorId, History, ModuleRole, Snapshot};

use crate::support::*;

const C: &str = "tests/programs/histories.c";
const WORLD: CommunicatorId = CommunicatorId(1);

/// The snapshot of a job that deadlocks, with the marks on its source's lines.
pub struct Recorded {
    snapshot: Snapshot,
    source: &'static str,
}

impl Recorded {
    pub fn of(sandbox: &Sandbox, source: &'static str, job: &str) -> Self {
        let (outcome, report) = sandbox.run_watched("--grace 0 --save saved", job);
        assert_eq!(report.verdict, "deadlock", "{outcome:?}");
        let saved = std::fs::File::open(sandbox.path("saved")).unwrap();
        let snapshot = whyhang_model::file::decode(saved).unwrap();
        Self { snapshot, source }
    }

    /// The one history that `wanted` accepts, which must be that of all `members`.
    #[track_caller]
    fn common(&self, members: &str, wanted: impl Fn(&History) -> bool) -> &History {
        let found = Vec::from_iter(self.snapshot.histories.iter().filter(|it| wanted(it.0)));
        assert_eq!(found.len(), 1, "{:#?}", self.snapshot.histories);
        assert_eq!(*found[0].1, ranks(members));
        found[0].0
    }

    /// The marks on the lines at an address, with those of inlined functions.
    fn marks(&self, address: CodeAddress) -> Vec<String> {
        let text = std::fs::read_to_string(repository(self.source)).unwrap();
        let location = self.snapshot.symbols.location(address);
        let lines = location.frames().filter_map(|frame| frame.source.as_ref());
        let own = lines.filter(|line| self.source.ends_with(line.file_name()));
        let mark = |number: u32| {
            let line = text.lines().nth(number as usize - 1)?;
            Some(line.split_once('@')?.1.split(' ').next()?.to_owned())
        };
        own.filter_map(|line| mark(line.line)).collect()
    }

    /// Such as `main first norm reduce MPI_Allreduce MPI_SUM`.
    fn call(&self, history: &History, number: u64) -> String {
        let call = history.call(number).unwrap();
        let mut words = Vec::from_iter(call.path.0.iter().flat_map(|&at| self.marks(at)));
        words.push(call.call.name().into());
        words.extend(call.operation.clone());
        words.extend(call.root.map(|root| format!("root {root}")));
        words.extend(call.is_pickling.then(|| "pickling".into()));
        words.join(" ")
    }

    fn calls(&self, history: &History) -> Vec<String> {
        Vec::from_iter((1..=history.length).map(|number| self.call(history, number)))
    }

    pub fn assert_paths_of_c(&self) {
        let world = self.common("0-1", |history| history.object == WORLD);
        let step = [
            "main first norm reduce MPI_Allreduce MPI_SUM",
            "main second limit reduce MPI_Allreduce MPI_MIN",
        ];
        let end = ["main third jump MPI_Barrier", "main split MPI_Comm_split"];
        assert_eq!(self.calls(world), [step.repeat(100), end.into()].concat());
        assert_eq!((world.segments.len(), world.calls.len()), (2, 4));
        let role = |address| self.snapshot.symbols.role(address);
        assert!(world.sites().all(|at| role(at) == ModuleRole::Program));

        let reversed = self.common("0-1", |history| history.object != WORLD);
        let expected = [
            "main bcast MPI_Bcast root 1",
            "main own reduce MPI_Allreduce",
        ];
        assert_eq!(self.calls(reversed), expected);
    }
}

#[test]
fn calls_through_one_wrapper_have_their_own_paths_roots_and_operations() {
    for mpi in Mpi::ALL {
        let sandbox = Sandbox::new();
        sandbox.build(mpi, C, "");
        Recorded::of(&sandbox, C, &mpi.job(2, "./app paths")).assert_paths_of_c();
    }
}

#[test]
fn cores_have_histories() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::OpenMpi4);
    sandbox.build(mpi, C, "-no-pie -fno-pie");
    let job = mpi.job(2, &format!("{} ./app regular", cores::SMALL));
    let mut job = sandbox.start(&format!("whyhang run --grace 100 -- {job} 2>&1"));
    job.await_ranks(2);
    cores::gcore(&sandbox, &job, "cores");
    let json = sandbox.must("whyhang report --format json cores");
    let report: serde_json::Value = serde_json::from_str(&json).unwrap();
    assert_eq!(report["histories"][0]["first_difference"], 5, "{json}");
}

#[test]
fn deep_stacks_coroutines_and_endless_paths_give_shorter_paths() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::Mpich);
    sandbox.build(mpi, C, "");
    let recorded = Recorded::of(&sandbox, C, &mpi.job(2, "./app odd"));
    let expected = [
        &format!("{}norm reduce MPI_Allreduce MPI_SUM", "recurse ".repeat(61)),
        "reduce MPI_Allreduce MPI_SUM",
        "after MPI_Barrier",
    ];
    assert_eq!(recorded.calls(recorded.common("0-1", |_| true)), expected);
}

#[test]
fn a_difference_a_million_calls_back_is_kept_or_bracketed() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::OpenMpi4);
    sandbox.build(mpi, C, "");
    for (mode, expected) in [("regular", [Some(0), Some(1)]), ("random", [None; 2])] {
        let recorded = Recorded::of(&sandbox, C, &mpi.job(2, &format!("./app {mode}")));
        let mut histories = Vec::from_iter(&recorded.snapshot.histories);
        histories.sort_by_key(|(_, ranks)| ranks.first());
        let [one, other] = [0, 1].map(|rank| histories[rank].0);
        let roots = [one, other].map(|history| Some(history.call(5)?.root?.0));
        assert_eq!(roots, expected);
        assert_eq!(one.call(900_000).unwrap(), other.call(900_000).unwrap());
        let [one, other] = [one, other].map(|history| history.checkpoints[0]);
        assert_eq!((one.number, one.paths), (2048, other.paths));
        assert_ne!(one.signatures, other.signatures);
    }
}

fn check_fortran(mpi: Mpi, binding: &str) {
    let (sandbox, source) = (Sandbox::new(), "tests/programs/histories.F90");
    let (compiler, name) = (mpi.tool("mpif90"), sandbox.fetch(source));
    sandbox.must(&format!("{compiler} -O2 -g -D{binding} -o app {name}"));
    let recorded = Recorded::of(&sandbox, source, &mpi.job(2, "./app"));
    assert_eq!(
        recorded.calls(recorded.common("0-1", |_| true)),
        ["first", "second"].map(|line| format!("{line} reduce MPI_Allreduce MPI_MAX")),
        "{mpi:?} {binding}"
    );
    let (record, _) = recorded.snapshot.records().next().unwrap();
    assert_eq!(recorded.marks(record.operations[0].site.unwrap()), ["recv"]);
}

#[test]
fn paths_lead_through_fortrans_bindings() {
    check_fortran(Mpi::OpenMpi4, "F08");
    check_fortran(Mpi::Mpich, "MODULE");
}

#[test]
#[ignore = "soak"]
fn paths_lead_through_all_fortran_bindings() {
    for mpi in Mpi::DEBIAN {
        for binding in ["HEADER", "MODULE", "F08"] {
            check_fortran(mpi, binding);
        }
    }
}

#[test]
fn a_path_begins_in_the_thread_that_makes_the_call() {
    let (sandbox, mpi, source) = (Sandbox::new(), Mpi::Mpich, "tests/programs/histories.cpp");
    sandbox.build(mpi, source, "");
    let recorded = Recorded::of(&sandbox, source, &mpi.job(2, "./app"));
    let calls = recorded.calls(recorded.common("0-1", |_| true));
    assert_eq!(calls, ["lambda reduce MPI_Allreduce MPI_PROD"]);
}

#[test]
fn each_pickling_reduction_is_one_call_among_the_other_collectives() {
    let (sandbox, source) = (Sandbox::new(), "tests/programs/histories.py");
    let program = format!("{} {}", python::DEBIAN, sandbox.fetch(source));
    let recorded = Recorded::of(&sandbox, source, &Mpi::OpenMpi4.job(3, &program));
    let (barrier, duplicate) = ("barrier MPI_Barrier", "dup MPI_Comm_dup");
    let step = ["total allreduce MPI_Allreduce pickling", barrier];
    let end = ["scan MPI_Scan pickling", duplicate];
    let pickling = recorded.common("0-2", |history| history.is_pickling);
    assert_eq!(pickling.object, WORLD);
    assert_eq!(
        recorded.calls(pickling),
        [step.repeat(20), end.into()].concat()
    );

    let ordinary = recorded.common("0-2", |it| it.object == WORLD && !it.is_pickling);
    let expected = [
        &["total allreduce MPI_Comm_dup"],
        &*[barrier].repeat(20),
        &[duplicate],
    ];
    assert_eq!(recorded.calls(ordinary), expected.concat());
    assert_eq!(recorded.common("0-2", |it| it.object != WORLD).length, 0);
}

#[test]
fn a_path_leads_through_hdf5_and_the_site_is_the_users_line() {
    let (sandbox, mpi, source) = (Sandbox::new(), Mpi::OpenMpi4, "tests/programs/checkpoint.c");
    sandbox.build(mpi, source, "$(pkg-config --cflags --libs hdf5-openmpi)");
    let Recorded { snapshot, .. } = Recorded::of(&sandbox, source, &mpi.job(3, "./app write"));
    let symbols = &snapshot.symbols;
    let mut calls = snapshot.histories.keys().flat_map(|history| &history.calls);
    let name = |&address: &CodeAddress| symbols.location(address).outer.function.as_deref();
    assert!(calls.any(|call| {
        let names = call.path.0.iter().filter_map(name);
        names.take(3).eq(["main", "write_field", "H5Dwrite"])
    }));
    let (record, _) = snapshot.records().next().unwrap();
    let site = symbols.location(record.operations[0].site.unwrap());
    assert_eq!(
        site.outer.source.as_ref().unwrap().line,
        line_of(source, "the others wait")
    );
}

#[test]
fn dummy_return_addresses_and_data_far_from_its_buffer_do_no_harm() {
    for mpi in Mpi::DEBIAN {
        let sandbox = Sandbox::new();
        sandbox.build(mpi, "tests/programs/unusual_stacks.cpp", "");
        let job = mpi.job(2, "./app");
        let script = format!("ulimit -s $(ulimit -Hs); whyhang run --timeout 60 -- {job}");
        assert_eq!(sandbox.must(&script), "got 7\n", "{mpi:?}");
    }
}
