//! The stacks and symbols of a solver on Open MPI.

use whyhang_model::*;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Reading,
    Receive,
    Bcast,
    /// From one of several lines.
    Allreduce(u32),
    /// The three calls of a halo exchange. Ranks wait only in the last.
    Irecv,
    Isend,
    Waitall,
}

const MODULES: [(&str, ModuleRole); 6] = [
    ("/scratch/project/flow/build/bin/flow", ModuleRole::Program),
    ("/opt/openmpi/4.1.4/lib/libmpi.so.40.30.4", ModuleRole::Mpi),
    (
        "/opt/openmpi/4.1.4/lib/libopen-pal.so.40.30.2",
        ModuleRole::Runtime,
    ),
    ("/usr/lib/x86_64-linux-gnu/libc.so.6", ModuleRole::Runtime),
    (
        "/usr/lib/x86_64-linux-gnu/libevent_core-2.1.so.7.0.1",
        ModuleRole::Runtime,
    ),
    (
        "/usr/lib/x86_64-linux-gnu/pmix2/lib/libpmix.so.2.6.2",
        ModuleRole::Runtime,
    ),
];

macro_rules! functions {
    ($($variant:ident: $module:literal $file:literal $name:literal,)*) => {
        #[derive(Clone, Copy)]
        enum Function { $($variant),* }
        const FUNCTIONS: &[(usize, &str, &str)] = &[$(($module, $file, $name)),*];
    };
}

functions! {
    Start: 0 "" "_start",
    Main: 0 "main.c" "main",
    Simulate: 0 "driver.c" "simulate",
    Advance: 0 "driver.c" "advance",
    Solve: 0 "solver.c" "solve",
    Residual: 0 "solver.c" "residual",
    Shift: 0 "halo.c" "shift_left",
    Reload: 0 "table.c" "reload_table",
    Input: 0 "input.c" "read_block",
    Recv: 1 "precv.c" "PMPI_Recv",
    Bcast: 1 "pbcast.c" "PMPI_Bcast",
    Allreduce: 1 "pallreduce.c" "PMPI_Allreduce",
    Decide: 1 "coll_tuned_decision_fixed.c" "ompi_coll_tuned_intra_dec_fixed",
    Exchange: 1 "coll_base_util.c" "ompi_coll_base_sendrecv_actual",
    Wait: 1 "req_wait.c" "ompi_request_default_wait",
    Sync: 2 "wait_sync.c" "ompi_sync_wait_mt",
    Progress: 2 "opal_progress.c" "opal_progress",
    Poll: 2 "btl_vader_component.c" "mca_btl_vader_component_progress",
    OpalEngine: 2 "opal_progress_threads.c" "progress_engine",
    LibcStart: 3 "libc-start.c" "__libc_start_main_impl",
    CallMain: 3 "libc_start_call_main.h" "__libc_start_call_main",
    Read: 3 "read.c" "read",
    Clone: 3 "clone3.S" "clone3",
    StartThread: 3 "pthread_create.c" "start_thread",
    Epoll: 3 "epoll_wait.c" "epoll_wait",
    EventLoop: 4 "event.c" "event_base_loop",
    Dispatch: 4 "epoll.c" "epoll_dispatch",
    PmixEngine: 5 "pmix_progress_threads.c" "progress_engine",
    Halo: 0 "halo.c" "exchange_halo",
    Waitall: 1 "pwaitall.c" "PMPI_Waitall",
}

const FIRST_MODULE: u64 = 0xe3b0_c442_98fc_1c14;
const FUNCTION_BYTES: u64 = 0x1000;

fn address(function: Function, spot: u32) -> CodeAddress {
    CodeAddress {
        module: ModuleId(FIRST_MODULE + FUNCTIONS[function as usize].0 as u64),
        offset: (16 + function as u64) * FUNCTION_BYTES + u64::from(spot),
    }
}

/// Where the program makes its call.
pub fn site(place: Place) -> CodeAddress {
    match place {
        Place::Reading => address(Function::Input, 0),
        Place::Receive => address(Function::Shift, 0),
        Place::Bcast => address(Function::Reload, 0),
        Place::Allreduce(line) => address(Function::Residual, line),
        Place::Irecv => address(Function::Halo, 0),
        Place::Isend => address(Function::Halo, 1),
        Place::Waitall => address(Function::Halo, 2),
    }
}

pub fn path(place: Place) -> CallPath {
    use Function::*;
    let callers = [Main, Simulate, Advance, Solve].map(|function| address(function, 0));
    CallPath(callers.into_iter().chain([site(place)]).collect())
}

/// The main thread, and the two helpers of every Open MPI rank.
pub fn threads(place: Place, spin_spot: u32) -> [Thread; 3] {
    use Function::*;
    let through = |functions: &[Function]| Vec::from_iter(functions.iter().map(|&f| address(f, 0)));
    let thread = |is_main, addresses: Vec<_>, state, motion| {
        let trust = Trust::Cfi;
        let frames = addresses
            .into_iter()
            .map(|address| Frame { address, trust });
        Thread {
            is_main,
            frames: frames.collect(),
            state,
            motion,
            python: None,
        }
    };
    let mut main = through(&[Start, LibcStart, CallMain, Main, Simulate, Advance, Solve]);
    main.push(site(place));
    main.extend(through(match place {
        Place::Reading => &[Read],
        Place::Receive => &[Recv, Wait, Sync, Progress],
        Place::Irecv | Place::Isend | Place::Waitall => &[Waitall, Wait, Sync, Progress],
        Place::Bcast => &[Bcast, Decide, Exchange, Wait, Sync, Progress],
        Place::Allreduce(_) => &[Allreduce, Decide, Exchange, Wait, Sync, Progress],
    }));
    let main = match place {
        Place::Reading => thread(true, main, ThreadState::Sleeping, Motion::Still),
        _ => {
            main.push(address(Poll, spin_spot));
            thread(true, main, ThreadState::Running, Motion::Waiting)
        }
    };
    let helper = |engine| {
        let frames = through(&[Clone, StartThread, engine, EventLoop, Dispatch, Epoll]);
        thread(false, frames, ThreadState::Sleeping, Motion::Still)
    };
    [main, helper(OpalEngine), helper(PmixEngine)]
}

/// The names, and then the lines, of all addresses in `part`. Every library has lines.
pub fn symbols(part: &Snapshot) -> (Symbols, Symbols) {
    let (mut names, mut lines) = (Symbols::default(), Symbols::default());
    let frames = part.threads.keys().flat_map(|(thread, _)| &thread.frames);

    let addresses = frames.map(|frame| frame.address).chain(part.sites());
    for address in std::collections::BTreeSet::from_iter(addresses) {
        let (index, spot) = (
            address.offset / FUNCTION_BYTES - 16,
            address.offset % FUNCTION_BYTES,
        );
        let (module, file, function) = FUNCTIONS[index as usize];
        let (path, role) = MODULES[module];
        let module = Module {
            path: path.to_owned(),
            build_id: vec![0xa7; 20],
            role,
        };
        names.modules.insert(address.module, module);
        let source = (!file.is_empty()).then(|| SourceLine {
            path: format!("/scratch/project/sources/release/src/{file}"),
            line: (40 + 11 * index + 3 * spot) as u32,
        });
        if let (Some(source), ModuleRole::Program) = (&source, role) {
            let text = "status = next_stage(&grid, field, count, MPI_DOUBLE, comm);";
            lines.excerpts.insert(source.clone(), text.to_owned());
        }
        let location = |source| Location {
            outer: SourceFrame {
                source,
                function: Some(function.to_owned()),
            },
            inlined: Vec::new(),
        };
        names.locations.insert(address, location(None));
        lines.locations.insert(address, location(source));
    }
    (names, lines)
}
