use crate::measure::{Goal, cpu, cpu_with, medians, row};
use crate::support::*;

fn attach(sandbox: &Sandbox, job: &Job) -> String {
    format!(
        "{} attach --samples 1 --format json {}",
        sandbox.program,
        job.process()
    )
}

fn peak_memory(sandbox: &Sandbox, command: &str, target: Goal) {
    let kib = sandbox.must(&format!(
        "command time -f %M -o peak {command} >/dev/null; cat peak"
    ));
    let largest = kib.trim().parse::<f64>().unwrap() / 1024.0;
    row(
        "memory: three times the largest of its processes",
        3.0 * largest,
        "MiB",
        target,
    );
}

pub fn against_rivals() {
    for size in [16, 64] {
        let sandbox = Sandbox::new();
        sandbox.build(Mpi::OpenMpi4, "tests/programs/ring.c", "");
        sandbox.must(&format!(
            "gcc -O2 -o floor {}",
            sandbox.fetch("benches/compare/floor.c")
        ));
        let job = sandbox.launch(Mpi::OpenMpi4, size, "nice -n 19 ./app");
        let everyone = format!("0-{}", size - 1);
        sandbox.attach_until(job.process(), |r| r.ranks_in("MPI_Recv") == everyone);

        let pids: Vec<_> = job.ranks.values().map(Process::to_string).collect();
        let floor = format!("{} {}", sandbox.path("floor").display(), pids.join(" "));
        let whyhang = attach(&sandbox, &job);
        let cache = sandbox.path(".cache");
        let cache = ("XDG_CACHE_HOME", cache.as_path());
        let beside_floor = |state: &str, goal: Goal| {
            println!("\n{size} ranks, {state}");
            let [own_cpu, own_hold, floor_cpu, floor_hold] = medians(|| {
                let (json, own_cpu) = cpu_with(&whyhang, &[cache]);
                let (held, floor_cpu) = cpu(&floor);
                let report = Report::parse(&json);
                assert_eq!(report.ranks_in("exchange"), everyone);
                assert_eq!(report.messages.len(), size);
                let own_hold = report.sampling["longest_hold_seconds"];
                [own_cpu, own_hold, floor_cpu, held.trim().parse().unwrap()]
            });
            row("CPU: whyhang", own_cpu * 1e3, "ms", Goal::None);
            row("CPU: floor", floor_cpu * 1e3, "ms", Goal::None);
            row("CPU: whyhang / floor", own_cpu / floor_cpu, "x", goal);
            row("longest hold: whyhang", own_hold * 1e3, "ms", Goal::None);
            row("longest hold: floor", floor_hold * 1e3, "ms", Goal::None);
            row(
                "longest hold: whyhang / floor",
                own_hold / floor_hold,
                "x",
                Goal::AtMost(2.0),
            );
            own_cpu
        };
        beside_floor("spinning at low priority", Goal::None);
        job.ranks.values().for_each(|rank| rank.stop());
        let own_cpu = beside_floor("stopped", Goal::AtMost(if size == 64 { 1.5 } else { 2.5 }));

        let source = sandbox.fetch("benches/compare/old_kernel.c");
        sandbox.must(&format!("gcc -O2 -shared -fPIC -o old_kernel.so {source}"));
        let old_kernel = sandbox.path("old_kernel.so");
        for (case, removed, variables) in [
            (
                "before Linux 6.11",
                None,
                &[cache, ("LD_PRELOAD", &old_kernel)][..],
            ),
            ("no lines cached", Some("whyhang/debuginfo"), &[cache]),
            ("nothing cached", Some("whyhang"), &[cache]),
        ] {
            let [own_cpu, floor_cpu] = medians(|| {
                if let Some(folder) = removed {
                    std::fs::remove_dir_all(cache.1.join(folder)).unwrap();
                }
                let (json, own_cpu) = cpu_with(&whyhang, variables);
                assert_eq!(Report::parse(&json).messages.len(), size);
                [own_cpu, cpu(&floor).1]
            });
            row(
                &format!("CPU: whyhang, {case}"),
                own_cpu * 1e3,
                "ms",
                Goal::None,
            );
            row("that / floor", own_cpu / floor_cpu, "x", Goal::None);
        }

        std::fs::write(sandbox.path("all.gdb"), "thread apply all bt").unwrap();
        let gdb = format!("gdb -nx -batch -x {} -p", sandbox.path("all.gdb").display());
        for (name, command, factor) in [
            ("eu-stack", "eu-stack -s -i -p", 20.0),
            ("gdb", &gdb, 100.0),
        ] {
            let runs = pids.iter().map(|pid| cpu(&format!("{command} {pid}")));
            let seconds = runs.map(|(text, seconds)| {
                assert!(
                    text.contains("ring.c:") && text.contains("pthread_create.c:"),
                    "{text}"
                );
                seconds
            });
            let seconds: f64 = seconds.sum();
            let target = if size == 64 {
                Goal::AtLeast(factor)
            } else {
                Goal::None
            };
            row(
                &format!("CPU: {name} on each rank"),
                seconds * 1e3,
                "ms",
                Goal::None,
            );
            row(
                &format!("CPU: {name} / whyhang"),
                seconds / own_cpu,
                "x",
                target,
            );
        }
        peak_memory(&sandbox, &whyhang, Goal::AtMost(150.0));
    }
}

/// Builds `./app`, with over 200 MB of DWARF.
pub fn build_heavy_program(sandbox: &Sandbox) {
    let unit = sandbox.fetch("benches/compare/heavy_unit.cpp");
    sandbox.must(&format!("g++ -O2 -g -c -o unit.o {unit}"));
    sandbox.build(
        Mpi::OpenMpi4,
        "benches/compare/heavy_main.cpp",
        &"unit.o ".repeat(160),
    );
}

pub fn with_large_debug_information() {
    let sandbox = Sandbox::new();
    build_heavy_program(&sandbox);
    let bytes = sandbox.must("size -A app | awk '/^.debug_/ { sum += $2 } END { print sum }'");
    println!("\nA C++ program with much debug information");
    let megabytes = bytes.trim().parse::<f64>().unwrap() / 1e6;
    row("DWARF", megabytes, "MB", Goal::AtLeast(200.0));

    let jobs = [1, 16].map(|size| {
        let job = sandbox.launch(Mpi::OpenMpi4, size, "./app");
        sandbox.attach_until(job.process(), |report| report.is_in(0, "MPI_Recv"));
        job.ranks.values().for_each(|rank| rank.stop());
        job
    });
    let commands = jobs.each_ref().map(|job| attach(&sandbox, job));
    let [one, sixteen] = medians(|| {
        commands.each_ref().map(|command| {
            let report = Report::parse(&cpu(command).0);
            assert!(report.frames(0).iter().filter(|f| f.inlined).count() > 16);
            report.sampling["debug_info_cpu_seconds"]
        })
    });
    row(
        "CPU on debug information: 1 rank",
        one * 1e3,
        "ms",
        Goal::None,
    );
    row(
        "CPU on debug information: 16 ranks",
        sixteen * 1e3,
        "ms",
        Goal::None,
    );
    row("16 ranks / 1 rank", sixteen / one, "x", Goal::AtMost(1.2));
    peak_memory(&sandbox, &commands[1], Goal::None);
}
