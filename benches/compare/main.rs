//! whyhang beside the tools that it replaces, on real ranks, in one run.
//! Words after `--` choose sections: `cargo bench --bench compare -- stacks`.

#[path = "../../tests/support/mod.rs"]
mod support;

mod arrays;
mod checker;
mod cluster;
mod debug;
mod editor;
mod gpu_amd;
mod gpu_nvidia;
mod hosts;
mod measure;
mod python;
mod queues;
mod recorder;
mod saving;
mod scale;
mod stacks;
mod symbolizer;

fn main() {
    hosts::stand_in::serve();
    let chosen: Vec<_> = std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with('-'))
        .collect();
    let sections: [(&str, fn()); _] = [
        ("recorder", recorder::beside_plain_run),
        ("tracing", recorder::when_tracing),
        ("watcher", recorder::watching),
        ("checker", checker::ten_million_calls),
        ("queues", queues::with_many_requests),
        ("late", queues::without_a_queue_library),
        ("stacks", stacks::against_rivals),
        ("dwarf", stacks::with_large_debug_information),
        ("symbolizer", symbolizer::beside_addr2line),
        ("python", python::beside_py_spy),
        ("prompt", debug::beside_mdb),
        ("commands", debug::commands_beside_attach),
        ("arrays", arrays::summary_beside_copy),
        ("editor", editor::stop_beside_attach),
        ("cluster", cluster::beside_bare_srun),
        ("amd", gpu_amd::beside_bare_client),
        ("nvidia", gpu_nvidia::beside_cuda_gdb),
        ("scale", scale::a_million_ranks),
        ("halo", scale::a_million_different_ranks),
        ("hosts", hosts::over_direct_links),
        ("hosts-lost", hosts::with_lost_hosts),
        ("hosts-mpi", hosts::over_mpi),
        ("links", hosts::with_simulated_links),
    ];
    for (name, section) in sections {
        if chosen.is_empty() || chosen.iter().any(|word| word == name) {
            section();
        }
    }
}
