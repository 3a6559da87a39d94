use crate::measure::{Goal, cpu, medians, row};
use crate::support::gpu_amd as amd;

/// What `--gpu` adds to a look at the ranks. It unwinds four frames of each wave and finds their
/// lines, which the bare client does not.
pub fn beside_bare_client() {
    println!("\nAMD waves on a simulated driver: processor time");
    let sandbox = amd::sandbox();
    let measure = |ranks: usize, devices: usize| {
        let job = amd::launch(
            &sandbox,
            ranks,
            &format!("devices={devices} groups=1760 odd=none"),
        );
        job.ranks.values().for_each(|rank| rank.stop());
        let waves = 3520 * ranks * devices;
        let attach = format!(
            "{} attach --samples 1 --format json {}",
            sandbox.program,
            job.process()
        );
        let [client, library] = ["client", amd::LIBRARY].map(|name| sandbox.path(name));
        let pids = Vec::from_iter(job.ranks.values().map(ToString::to_string)).join(" ");
        let bare = format!("{} {} {pids}", client.display(), library.display());
        let times = medians(|| {
            let ((report, with_gpus), (count, bare)) =
                (cpu(&format!("{attach} --gpu")), cpu(&bare));
            let report = crate::support::Report::parse(&report);
            assert!(
                matches!(&report.waves[..], [all] if all.count == waves as u64 && !all.cut_short)
            );
            assert_eq!(count, format!("{waves} waves\n"));
            [with_gpus - cpu(&attach).1, bare]
        });
        job.ranks
            .values()
            .for_each(|rank| rank.signal(nix::sys::signal::Signal::SIGKILL));
        times
    };
    let [ours, bare] = measure(1, 1);
    row("3,520 waves: bare client", bare * 1e3, "ms", Goal::None);
    row("3,520 waves: whyhang", ours * 1e3, "ms", Goal::None);
    row("whyhang / bare client", ours / bare, "x", Goal::AtMost(2.0));
    let [on_ten_ranks, _] = measure(10, 1);
    row(
        "ten ranks with 3,520 each / one",
        on_ten_ranks / ours,
        "x",
        Goal::AtMost(12.0),
    );
    // The library itself compares each workgroup of a process with all the others.
    let [on_ten_gpus, bare_on_ten_gpus] = measure(1, 10);
    row(
        "one rank with 35,200 / 3,520: whyhang",
        on_ten_gpus / ours,
        "x",
        Goal::None,
    );
    row(
        "one rank with 35,200 / 3,520: bare client",
        bare_on_ten_gpus / bare,
        "x",
        Goal::None,
    );
}
