//! The functions, objects and threads that findings name.

use serde_json::Value;
use whyhang_aggregator::{Detail, Report};
use whyhang_model::*;

use crate::job::Source::*;
use crate::job::*;

/// One rank whose frames are each `module function`, with `?` for no name, and maybe a line.
fn stack(frames: &[&str]) -> Snapshot {
    let mut snapshot = snapshot(Stacks, &[outside()]);
    let ((mut thread, _), ranks) = snapshot.threads.pop_first().unwrap();
    let symbols = &mut snapshot.symbols;
    let frame = |(text, offset): (&&str, u64)| {
        let mut words = text.split(' ');
        let (file, name) = (words.next().unwrap(), words.next().unwrap());
        let module = ModuleId(file.bytes().fold(9, |sum, it| sum * 3 + u64::from(it)));
        let role = match file {
            "libmpi.so" | "libwhyhang-recorder-1.so" => ModuleRole::Mpi,
            "libc.so" => ModuleRole::Runtime,
            _ if file.starts_with("lib") => ModuleRole::Library,
            _ => ModuleRole::Program,
        };
        let (path, build_id) = (file.to_owned(), Vec::new());
        symbols.modules.insert(
            module,
            Module {
                path,
                build_id,
                role,
            },
        );
        let address = CodeAddress { module, offset };
        symbols.locations.entry(address).or_default().outer = SourceFrame {
            function: (name != "?").then(|| name.to_owned()),
            source: words.next().map(|line| SourceLine {
                path: "source".to_owned(),
                line: line.parse().unwrap(),
            }),
        };
        let trust = if file.ends_with(".py") {
            Trust::Python
        } else {
            Trust::Cfi
        };
        Frame { address, trust }
    };
    thread.frames = frames.iter().zip(1..).map(frame).collect();
    snapshot.threads.insert((thread, 1), ranks);
    snapshot
}

fn json(snapshot: &Snapshot) -> Value {
    serde_json::from_str(&Report::new(snapshot, Detail::Program).json()).unwrap()
}

/// The functions of the first finding's sites, and those of the stack.
fn functions(frames: &[&str]) -> [String; 2] {
    let json = json(&stack(frames));
    [&json["findings"][0]["sites"], &json["stacks"][0]["frames"]].map(|list| {
        let all = list.as_array().unwrap().iter();
        Vec::from_iter(all.map(|it| it["function"].as_str().unwrap())).join(" ")
    })
}

const BARRIER: &str = "libmpi.so PMPI_Barrier";

#[test]
fn without_a_line_the_site_is_the_users_function_or_else_the_last_meaningful_one() {
    let library = [
        "libmd.so do_md",
        "libmd.so spread",
        "libmd.so std::sort<int*>",
        "libmd.so ?",
    ];
    for (program, site) in [
        ("app ?", "spread"),
        ("app main", "spread"),
        ("app relax", "relax"),
    ] {
        assert_eq!(functions(&[&[program], &library[..]].concat())[0], site);
    }
}

#[test]
fn the_glue_of_bindings_gives_way_to_the_librarys_function() {
    for glue in [
        "__Pyx_CyFunction_CallAsMethod 4000",
        "__pyx_pw_8petsc4py_5PETSc_3Mat_9assemble 5000",
        "pybind11::cpp_function::dispatcher 900",
        "nanobind::detail::nb_func_vectorcall_simple",
        "_cffi_f_MatAssemblyBegin 600",
        "f2py_rout_solver_step 300",
        "_wrap_MatAssemblyBegin 3000",
        "?",
    ] {
        let glue = format!("ext.cpython-311.so {glue}");
        let frames = [
            "app.py solve 7",
            &glue,
            "libpetsc.so MatAssemblyBegin",
            BARRIER,
        ];
        assert_eq!(
            functions(&frames),
            ["solve", "solve MatAssemblyBegin MPI_Barrier"]
        );
        let text = Report::new(&stack(&frames), Detail::Program).text();
        assert!(text.contains("MPI_Barrier in MatAssemblyBegin"), "{text}");
    }
}

#[test]
fn generated_code_is_never_the_site() {
    let cython = ["app.py solve 7", "ext.so __pyx_pf_4halo_2swap 900", BARRIER];
    assert_eq!(functions(&cython), ["solve", "solve swap MPI_Barrier"]);
    let swig = [
        "app.py solve 7",
        "halo.py swap 66",
        "_halo.so _wrap_swap 900",
        BARRIER,
    ];
    assert_eq!(functions(&swig)[0], "solve");
    let invoked = ["app relax", "app std::_Function_handler<void()>::_M_invoke"];
    assert_eq!(functions(&invoked), ["relax", "relax"]);
    for region in ["relax._omp_fn.0", "relax.omp_outlined", ".omp_outlined."] {
        assert_eq!(
            functions(&["app relax 3", &format!("app {region} 5")])[0],
            "relax"
        );
    }
    // Only a library can be a binding.
    assert_eq!(
        functions(&["app main 3", "app _wrap_angle 9"])[0],
        "_wrap_angle"
    );
}

#[test]
fn the_recorders_hooks_are_left_out_and_hide_no_handler() {
    let hook = "libwhyhang-recorder-1.so hook";
    let frames = ["app main 3", hook, "app on_error 9", hook, BARRIER];
    assert_eq!(
        functions(&frames),
        ["on_error", "main on_error MPI_Barrier"]
    );
}

#[test]
fn the_caller_of_a_wrapper_is_a_site_too() {
    let frames = |name| ["app main 3", "app sweep 8", name, BARRIER];
    assert_eq!(
        functions(&frames("app par_barrier 20"))[0],
        "par_barrier sweep"
    );
    assert_eq!(functions(&frames("app write_frame 20"))[0], "write_frame");
}

/// Rank `r` has the pid `100 + r` on the host `hosts[r]`.
fn with_waits(
    job: &[Process],
    hosts: &[&str],
    waits: &[(u32, WaitObject, Option<i32>)],
) -> Snapshot {
    let mut snapshot = snapshot(Stacks, job);
    for (host, rank) in hosts.iter().zip(0..) {
        snapshot
            .hosts
            .entry(host.to_string())
            .or_default()
            .insert(Rank(rank));
    }
    snapshot.pids = (0..hosts.len() as u32)
        .map(|it| (Rank(it), Pid(100 + it as i32)))
        .collect();
    let site = snapshot.threads.keys().next().unwrap().0.frames[0].address;
    for (rank, object, holder) in waits {
        let holder = holder.map(|pid| AwaitedProcess {
            program: "backup".to_owned(),
            relation: ProcessRelation::Other(Pid(pid)),
            activity: ProcessActivity::Asleep,
        });
        let wait = OutsideWait {
            is_main: true,
            site,
            objects: vec![object.clone()],
            processes: Vec::from_iter(holder),
        };
        snapshot
            .outside_waits
            .entry(wait)
            .or_default()
            .insert(Rank(*rank));
    }
    snapshot
}

#[test]
fn a_common_object_is_in_the_headline_and_different_ones_are_evidence() {
    let (job, hosts) = ([inside("Barrier"), outside(), outside()], ["n1"; 3]);
    let input = [1, 2].map(|rank| (rank, WaitObject::StandardInput, None));
    let words = expect_in(&with_waits(&job, &hosts, &input), &[("outside-mpi", "1-2")]);
    assert!(
        words.contains("outside MPI in main, reading standard input, while"),
        "{words}"
    );
    assert!(
        words.contains("Look at what ranks 1-2 read in main. mpirun passes"),
        "{words}"
    );

    let files = [1, 2].map(|rank| {
        let (path, access) = (format!("/data/part{rank}"), FileAccess::Write);
        (rank, WaitObject::File { path, access }, None)
    });
    let words = expect_in(&with_waits(&job, &hosts, &files), &[("outside-mpi", "1-2")]);
    assert!(words.contains("outside MPI in main while"), "{words}");
    assert!(
        words.contains("In rank 2, the thread in main is writing to /data/part2."),
        "{words}"
    );
}

#[test]
fn a_locks_holder_is_a_rank_only_on_the_waiters_host() {
    let job = [inside("Barrier"), outside(), outside()];
    let path = "/data/log".to_owned();
    let waits = [1, 2].map(|rank| (rank, WaitObject::FileLock { path: path.clone() }, Some(100)));
    let words = expect_in(
        &with_waits(&job, &["n1"; 3], &waits),
        &[("outside-mpi", "0")],
    );
    assert!(
        words.contains("rank 0 holds the file lock on /data/log"),
        "{words}"
    );

    let apart = with_waits(&job, &["n1", "n2", "n2"], &waits);
    let words = expect_in(&apart, &[("outside-mpi", "1-2")]);
    assert!(
        words.contains("held by `backup` (pid 100), which is asleep"),
        "{words}"
    );
}

fn keeping_gil(process: Process) -> Process {
    process.with(|it| (it.has_helper, it.keeps_gil) = (true, true))
}

#[test]
fn a_gil_block_in_a_cycle_is_the_headline_unless_most_ranks_only_wait_so() {
    let (barrier, receiver) = (
        collecting(WORLD, &[], "Barrier"),
        inside("Recv").receives(WORLD, 0),
    );
    let few = [
        keeping_gil(barrier.clone()),
        receiver.clone(),
        barrier.clone(),
    ];
    let first = &json(&snapshot(Queues, &few))["findings"][0];
    assert_eq!(first["culprits"], "0", "{first}");
    assert!(first["summary"].as_str().unwrap().contains("keeps the GIL"));
    assert!(first["consequence"].as_str().unwrap().contains("MPI_Recv"));

    let most = [keeping_gil(barrier.clone()), receiver, keeping_gil(barrier)];
    let first = &json(&snapshot(Queues, &most))["findings"][0];
    assert_eq!(first["culprits"], "1", "{first}");
    assert!(first["evidence"].to_string().contains("keeps the GIL"));
}
