//! Valid inputs for each parser, from which mutations start.
//!
//! In `seeds/`, `crashed.core` is the kernel's core of a program that only writes to address 16, and
//! the frame sections are those of the code objects in `tests/gpu/amd`.

use std::fs;

use whyhang_model::file;

use crate::support::gpu_nvidia::Cubin;
use crate::support::{Sandbox, repository, warps};

const EXPRESSIONS: [&str; 8] = [
    "grid->cells[2 * i + 1].u[0]@4",
    "/x (unsigned long) *p & 0xff00u >> 3",
    "sizeof(struct cell *) > 8 && !done || ns::Mesh<double, 3>::count != 1.5e-3f",
    "g%kappa(2:n:2, j) .gt. 1.0d0 .and. .not. allocated(g%u)",
    "name[0] == '\\n' ? \"one\\t\" : -x ** 2",
    "total = total + 'solver.c'::step % 7",
    "size(a, 1) /= lbound(a, dim)",
    "$pc + (const char **) &argv[1]",
];

const HOST_LISTS: [&str; 7] = [
    "n1,n2.example.org,user@n3",
    "rack[1-2]n[01-16,20],^rack1n03",
    "n1 slots=4 max_slots=8 # first\r\n/* second */ n2 slots = 2\r\n",
    "rank 0=n1 slot=0:0-1\nrank 1=n2 slot=1\n",
    "n1/0+n1/1+n2/0*4",
    "n1:4\nn2:2:ifhn=10.0.0.2\n",
    "n1 16 all.q@n1 UNDEFINED\n",
];

pub fn of(parser: &str) -> Vec<Vec<u8>> {
    let read = |path: &str| fs::read(repository(path)).unwrap();
    let saved = |name: &str| read(&format!("tests/fast/parsers/seeds/{name}"));
    let texts = |texts: &[&str]| Vec::from_iter(texts.iter().map(|it| it.as_bytes().to_vec()));
    match parser {
        "snapshots" => snapshots(),
        "flight-recorders" => Vec::from(
            ["trace_1", "trace_1.json"]
                .map(|name| read(&format!("tests/fast/flight_recorder/{name}"))),
        ),
        "nccl-answers" => vec![read("tests/gpu/nvidia/nccl_status.txt")],
        "traces" => super::trace_seeds::all(),
        "cores" => vec![saved("crashed.core")],
        "cuda-cores" => Vec::from(["-lineinfo", "-G"].map(|flag| {
            let sandbox = Sandbox::new();
            warps::hung(&Cubin::halo(flag), 0).write(&sandbox, "core");
            fs::read(sandbox.path("core")).unwrap()
        })),
        "amd-cfi" => vec![saved("halo.eh_frame"), saved("spilled.debug_frame")],
        "expressions" => texts(&EXPRESSIONS),
        "host-lists" => texts(&HOST_LISTS),
        _ => panic!("{parser} has no seeds"),
    }
}

/// Each saved snapshot, in the three forms that the parser's first byte chooses.
fn snapshots() -> Vec<Vec<u8>> {
    let folders = ["tests/snapshots", "model/tests/format/saved"];
    let entries = folders.map(|folder| fs::read_dir(repository(folder)).unwrap());
    let mut paths = Vec::from_iter(entries.into_iter().flatten().map(|it| it.unwrap().path()));
    paths.retain(|path| path.extension().is_some_and(|it| it == "whyhang"));
    paths.sort();
    let mut seeds = Vec::new();
    for path in paths {
        let saved = fs::read(path).unwrap();
        let current = file::encode(&file::decode(&saved[..]).unwrap()).unwrap();
        let (body, blocks) = (&saved[file::BODY_OFFSET..], &current[file::BODY_OFFSET..]);
        if file::with_header(1, body).unwrap() == saved {
            seeds.push([&[1], body].concat());
        }
        seeds.push([vec![2], file::decompress(blocks).unwrap().unwrap()].concat());
        seeds.push([&[3], blocks].concat());
    }
    seeds
}
