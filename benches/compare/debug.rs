use crate::measure::{Goal, cpu, medians, row};
use crate::support::*;

const SOURCE: &str = "tests/programs/debugged.c";

/// The CPU seconds and the MiB of all that runs in the sandbox, but for the job and its launcher.
/// Shared pages are counted once.
pub fn tools_use(sandbox: &Sandbox) -> (f64, f64) {
    let (mut seconds, mut bytes) = (0.0, 0);
    for process in sandbox.processes() {
        let Ok(process) = procfs::process::Process::new(process.0) else {
            continue;
        };
        let stat = process.stat().unwrap();
        if ["app", "mpirun", "orterun"]
            .iter()
            .any(|name| stat.comm.starts_with(name))
        {
            continue;
        }
        let clock = nix::time::ClockId::pid_cpu_clock_id(nix::unistd::Pid::from_raw(stat.pid));
        seconds += std::time::Duration::from(clock.unwrap().now().unwrap()).as_secs_f64();
        seconds += (stat.cutime + stat.cstime) as f64 / procfs::ticks_per_second() as f64;
        let rollup = process.smaps_rollup().unwrap().memory_map_rollup;
        bytes += rollup
            .iter()
            .map(|map| map.extension.map["Pss"])
            .sum::<u64>();
    }
    (seconds, bytes as f64 / f64::from(1 << 20))
}

pub fn ask(debugger: &mut Job, command: &str, answer: &str) {
    debugger.type_in(&format!("{command}\necho answered\n"));
    debugger.await_line(answer);
    debugger.await_line("answered");
}

pub fn beside_mdb() {
    println!("\nTo the first prompt, 16 ranks");
    let built = || {
        let sandbox = Sandbox::new();
        sandbox.build(Mpi::OpenMpi4, SOURCE, "");
        sandbox
    };
    let sandbox = built();
    let mut debugger = sandbox.start(&format!(
        "whyhang debug -- {}",
        Mpi::OpenMpi4.job(16, "./app")
    ));
    debugger.await_line("Started: ranks 0-15");
    let own = tools_use(&sandbox);
    drop(sandbox);

    let (sandbox, mdb) = (built(), cache("mdb/bin").display().to_string());
    let variables = format!(
        "env PATH={mdb}:$PATH PYTHONUNBUFFERED=1 DEBUGINFOD_URLS= OMPI_ALLOW_RUN_AS_ROOT=1 \
         OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1"
    );
    let port = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port();
    let address = format!("-h localhost -p {port} --connection-attempts 100");
    let mut server = sandbox.start(&format!(
        "{variables} mdb launch {address} -n 16 -b gdb --mpi-command mpirun.openmpi -t ./app"
    ));
    server.await_line("all debug clients connected");
    let mut client = sandbox.start(&format!("{variables} mdb attach {address}"));
    client.await_line("mdb - mpi debugger");
    let rival = tools_use(&sandbox);
    for (what, unit, own, rival) in [
        ("CPU", "s", own.0, rival.0),
        ("memory", "MiB", own.1, rival.1),
    ] {
        row(&format!("{what}: whyhang"), own, unit, Goal::None);
        row(&format!("{what}: mdb"), rival, unit, Goal::None);
        row(
            &format!("{what}: mdb / whyhang"),
            rival / own,
            "x",
            Goal::AtLeast(10.0),
        );
    }
}

pub fn commands_beside_attach() {
    println!("\nCommands at 64 ranks");
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::OpenMpi4, SOURCE, "");
    let job = sandbox.launch(Mpi::OpenMpi4, 64, "nice -n 19 ./app deadlock");
    sandbox.attach_until(job.process(), |report| {
        report.ranks_in("MPI_Recv") == "0-63"
    });
    job.ranks.values().for_each(|rank| rank.stop());
    let attach = format!("{} attach --samples 1 {}", sandbox.program, job.process());
    // Each is the first of its kind in a new session, and so pays for what it has to read.
    let [attach, print, stacks] = medians(|| {
        let attach = cpu(&attach).1;
        let mut debugger = sandbox.start(&format!("whyhang debug --attach {}", job.process()));
        ask(&mut debugger, "", "Stopped by a signal: ranks 0-63");
        let [print, stacks] =
            [("print total + rank", "minimum"), ("bt", "64 ranks")].map(|(command, answer)| {
                let before = tools_use(&sandbox).0;
                ask(&mut debugger, command, answer);
                tools_use(&sandbox).0 - before
            });
        debugger.close_input();
        debugger.finish();
        [attach, print, stacks]
    });
    row("CPU: attach --samples 1", attach * 1e3, "ms", Goal::None);
    for (name, seconds) in [("print", print), ("bt", stacks)] {
        row(&format!("CPU: {name}"), seconds * 1e3, "ms", Goal::None);
        row(
            &format!("CPU: {name} / attach"),
            seconds / attach,
            "x",
            Goal::AtMost(1.0),
        );
    }
}
