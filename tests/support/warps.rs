//! A hung CUDA kernel, and the warps that a report should show of it.

use std::collections::BTreeSet;

use super::gpu_nvidia::{Core, Cubin, HALO};
use super::{Report, line_of};

/// Sorted lines of the form `RANKS: COUNT STATE[, N divergent][, cut short] in FRAMES`.
pub fn waves(report: &Report) -> Vec<String> {
    let lines = report.waves.iter().map(|waves| {
        let frames = waves.frames.iter().map(|frame| {
            let line = frame
                .line
                .map(|line| format!(":{line}"))
                .unwrap_or_default();
            format!(
                "{}{}{line}",
                if frame.inlined { "+" } else { "" },
                frame.function
            )
        });
        let (state, frames) = (
            waves.fault.as_ref().unwrap_or(&waves.state),
            Vec::from_iter(frames),
        );
        let (ranks, count, divergent) = (&waves.ranks, waves.count, waves.divergent);
        let cut = if waves.cut_short { ", cut short" } else { "" };
        format!(
            "{ranks}: {count} {state}, {divergent} divergent{cut} in {}",
            frames.join(" ")
        )
        .replace(", 0 divergent", "")
    });
    Vec::from_iter(BTreeSet::from_iter(lines))
}

pub fn in_kernel(mark: &str) -> String {
    format!("stencil:{}", line_of(HALO, mark))
}

pub fn spin() -> String {
    let [kernel, exchange, wait, step, poll] = [
        "// exchanges",
        "// waits for",
        "// awaits",
        "// polls",
        "// spins",
    ]
    .map(|mark| line_of(HALO, mark));
    format!("stencil:{kernel} exchange:{exchange} halo_wait:{wait} +await_step:{step} +poll:{poll}")
}

/// Two warps spin, five wait for them, and the lanes of one more do both.
pub fn hung(cubin: &Cubin, seed: u32) -> Core {
    (Core::of(cubin, seed)
        .spinning(cubin, 2)
        .at_barrier(cubin, 5))
    .warps(1)
    .lanes(0xfffff, &cubin.spinning())
    .lanes(0xfff00000, &[cubin.store()])
}

pub fn hung_waves(ranks: &str, gpus: u64) -> Vec<String> {
    let (meets, stores) = (in_kernel("// meets"), in_kernel("// stores"));
    Vec::from_iter(BTreeSet::from([
        format!("{ranks}: {gpus} running, {gpus} divergent in {stores}"),
        format!(
            "{ranks}: {} running, {gpus} divergent in {}",
            3 * gpus,
            spin()
        ),
        format!("{ranks}: {} barrier in {meets}", 5 * gpus),
    ]))
}
