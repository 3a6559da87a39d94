//! Programs of many MPI calls, each of another kind, pattern and values.

use std::fmt::Write;
use std::fs;

use crate::support::{ArmMachine, Mpi, Sandbox, repository, seeded_random};

pub const SIZE: u32 = 4;
/// The rank that makes the calls.
pub const SUBJECT: u32 = 1;
pub const COMMUNICATORS: [&str; 3] = ["MPI_COMM_WORLD", "copy", "reversed"];

/// Each call with its arguments: p is a peer or root, q a source, t a tag, n a count and c a
/// communicator. The commonest calls come twice.
const KINDS: [(&str, &str); 19] = [
    ("Recv", "output, n, TYPE, q, t, c, &status"),
    ("Ssend", "input, n, TYPE, p, t, c"),
    ("Barrier", "c"),
    (
        "Sendrecv",
        "input, n, TYPE, p, t, output, n, TYPE, q, TAG + 1, c, &status",
    ),
    ("Bcast", "output, n, TYPE, p, c"),
    ("Probe", "q, t, c, &status"),
    ("Reduce", "input, output, n, TYPE, MPI_SUM, p, c"),
    ("Send", "input, n, TYPE, p, t, c"),
    ("Allreduce", "input, output, n, TYPE, MPI_SUM, c"),
    ("Recv", "output, n, TYPE, q, t, c, MPI_STATUS_IGNORE"),
    ("Gather", "input, n, TYPE, output, COUNT, TYPE, p, c"),
    (
        "Sendrecv_replace",
        "output, n, TYPE, p, t, q, TAG + 1, c, &status",
    ),
    ("Scatter", "input, n, TYPE, output, COUNT, TYPE, p, c"),
    ("Mprobe", "q, t, c, &message, &status"),
    ("Allgather", "input, n, TYPE, output, COUNT, TYPE, c"),
    ("Ssend", "input, n, TYPE, p, t, c"),
    ("Comm_split", "c, 0, 0, &made"),
    ("Alltoall", "input, n, TYPE, output, COUNT, TYPE, c"),
    ("Comm_dup", "c, &made"),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    C,
    Fortran,
}

/// Its ranks are those of its communicator.
#[derive(Clone, Debug)]
pub struct Call {
    pub name: &'static str,
    arguments: &'static str,
    pub pattern: usize,
    /// An index into [`COMMUNICATORS`].
    pub communicator: usize,
    pub peer: u32,
    pub source: u32,
    /// It receives from any source.
    pub is_wild: bool,
    pub tag: i32,
    pub count: u64,
    pub element_size: u64,
}

impl Call {
    pub fn sends(&self) -> bool {
        self.arguments.contains("p, t")
    }

    pub fn receives(&self) -> bool {
        self.arguments.contains("q, ")
    }

    pub fn has_root(&self) -> bool {
        self.arguments.contains("p, c")
    }

    pub fn has_count(&self) -> bool {
        self.arguments.contains(", n,")
    }

    /// This also turns a world rank into one of the communicator.
    pub fn world_rank(&self, rank: u32) -> u32 {
        match COMMUNICATORS[self.communicator] {
            "reversed" => SIZE - 1 - rank,
            _ => rank,
        }
    }

    fn datatype(&self, language: Language) -> &'static str {
        match (self.element_size, language) {
            (4, Language::C) => "MPI_INT",
            (4, Language::Fortran) => "MPI_INTEGER",
            (_, Language::C) => "MPI_DOUBLE",
            (_, Language::Fortran) => "MPI_DOUBLE_PRECISION",
        }
    }

    fn definitions(&self, index: usize, language: Language) -> Vec<(&'static str, String)> {
        let step = |rank| (rank + SIZE - self.world_rank(SUBJECT)) % SIZE;
        let (name, arguments) = (self.name, self.arguments);
        let (call, communicator) = match language {
            Language::C => (format!("MPI_{name}({arguments})"), "given.comm"),
            Language::Fortran => (
                format!("call MPI_{name}({}, error)", arguments.replace('&', "")),
                "TO_COMM(given%comm)",
            ),
        };
        let either = |is_first, first: &str, second| if is_first { first.into() } else { second };
        vec![
            ("PATTERN", self.pattern.to_string()),
            ("NAME", format!("call_{index}")),
            ("HELPER", format!("helper_{index}")),
            ("OWN(x)", format!("x##_{index}")),
            ("CALL(p, q, t, n, c)", call),
            ("PEER", self.peer.to_string()),
            (
                "SOURCE",
                either(self.is_wild, "MPI_ANY_SOURCE", self.source.to_string()),
            ),
            ("PEER_STEP", step(self.peer).to_string()),
            ("SOURCE_STEP", step(self.source).to_string()),
            ("TAG", self.tag.to_string()),
            ("COUNT", self.count.to_string()),
            ("TYPE", self.datatype(language).into()),
            (
                "COMM",
                either(
                    self.communicator == 0,
                    COMMUNICATORS[0],
                    communicator.into(),
                ),
            ),
        ]
    }
}

/// Each pattern `rounds` times, with another kind of call each time.
pub fn calls(language: Language, rounds: usize) -> Vec<Call> {
    let patterns = if language == Language::C { 25 } else { 10 };
    let mut random = seeded_random();
    let call = |index: usize| {
        let ((name, arguments), pattern) = (KINDS[index % KINDS.len()], index % patterns);
        let mut call = Call {
            name,
            arguments,
            pattern,
            communicator: random() % 3,
            peer: 0,
            source: 0,
            is_wild: false,
            tag: 10 + (random() % 30_000) as i32,
            // A standard send blocks only if it is long.
            count: (2 + random() % 200 + if name == "Send" { 1_000_000 } else { 0 }) as u64,
            element_size: [4, 8][random() % 2],
        };
        let own = call.world_rank(SUBJECT);
        let mut other = || (own + 1 + random() as u32 % (SIZE - 1)) % SIZE;
        (call.peer, call.source) = (other(), other());
        call.is_wild = pattern < 3 && call.receives() && !call.sends();
        // These block only at their root.
        if matches!(name, "Reduce" | "Gather") {
            call.peer = own;
        }
        call
    };
    (0..patterns * rounds).map(call).collect()
}

/// Writes the sources, and builds the driver.
pub fn prepare(sandbox: &Sandbox, mpi: Mpi, language: Language, calls: &[Call]) {
    write(sandbox, language, calls);
    let compiler = mpi.tool("mpicc");
    sandbox.must(&format!("MPICH_CC=gcc {compiler} -w -c driver.c"));
}

fn write(sandbox: &Sandbox, language: Language, calls: &[Call]) {
    let (patterns, file) = match language {
        Language::C => ("patterns.h", "calls.c"),
        Language::Fortran => ("patterns.F90", "calls.F90"),
    };
    let [mut source, mut declarations, mut table] = <[String; 3]>::default();
    for (index, call) in calls.iter().enumerate() {
        for (name, text) in call.definitions(index, language) {
            let bare = name.split('(').next().unwrap();
            writeln!(source, "#undef {bare}\n#define {name} {text}").unwrap();
        }
        writeln!(source, "#include \"{patterns}\"").unwrap();
        writeln!(declarations, "void call_{index}(void);").unwrap();
        let numbers = [
            call.communicator as u32,
            call.peer,
            call.source,
            call.is_wild.into(),
        ];
        let numbers = numbers.map(|number| number.to_string()).join(", ");
        let (name, tag, count, datatype) =
            (call.name, call.tag, call.count, call.datatype(language));
        writeln!(
            table,
            "{{call_{index}, {name}, {numbers}, {tag}, {count}, {datatype}}},"
        )
        .unwrap();
    }
    for (name, text) in [
        (file, source),
        ("declarations.h", declarations),
        ("table.h", table),
    ] {
        fs::write(sandbox.path(name), text).unwrap();
    }
    for name in ["driver.c", "given.h", patterns] {
        sandbox.fetch(&format!("tests/programs/arguments/{name}"));
    }
    sandbox.must("mkfifo go0 go1 go2 go3");
}

/// As [`prepare`], for QEMU's emulator of one aarch64 process.
pub fn prepare_emulated(sandbox: &Sandbox, mpi: Mpi, language: Language, calls: &[Call]) {
    write(sandbox, language, calls);
    sandbox.fetch("tests/programs/show_registers.h");
    let compiler = cross_compiler(mpi, "mpicc");
    sandbox.must(&format!("{compiler} -w -DEMULATED -c driver.c"));
}

fn cross_compiler(mpi: Mpi, wrapper: &str) -> String {
    let (root, compile) = (ArmMachine::root(), repository("tests/arm/compile"));
    let (root, compile, wrapper) = (root.display(), compile.display(), mpi.tool(wrapper));
    format!("WHYHANG_ARM_ROOT={root} {compile} {wrapper}")
}

pub fn build_emulated(sandbox: &Sandbox, mpi: Mpi, command: &str) {
    let (compiler, options, wrapper, _, source) = parts(command);
    let wrapper = cross_compiler(mpi, wrapper);
    if !compiler.starts_with("clang") {
        sandbox.must(&format!(
            "{wrapper} -w -s {options} -o app {source} driver.o"
        ));
        return;
    }
    let headers = ArmMachine::root().join(match mpi.is_open_mpi() {
        true => "usr/lib/aarch64-linux-gnu/openmpi/include",
        false => "usr/include/aarch64-linux-gnu/mpich",
    });
    sandbox.must(&format!(
        "{compiler} --target=aarch64-linux-gnu -I{} -w {options} -c {source} && \
         {wrapper} -s -o app calls.o driver.o",
        headers.display()
    ));
}

/// The compiler, its options, MPI's wrapper for it, the variable that chooses it, and the source.
fn parts(command: &str) -> (&str, &str, &str, &str, &str) {
    let (compiler, options) = command.split_once(' ').unwrap();
    let (wrapper, variable, source) = match compiler {
        "gfortran" => (
            "mpif90",
            "FC",
            "-ffree-line-length-none -fallow-argument-mismatch calls.F90",
        ),
        "g++" | "clang++" => (
            "mpicxx",
            "CXX",
            "-DOMPI_SKIP_MPICXX -DMPICH_SKIP_MPICXX -x c++ calls.c -x none",
        ),
        _ => ("mpicc", "CC", "calls.c"),
    };
    (compiler, options, wrapper, variable, source)
}

/// `command` is a compiler and its options. The program has neither debug information nor symbols.
pub fn build(sandbox: &Sandbox, mpi: Mpi, command: &str) {
    let (compiler, options, wrapper, variable, source) = parts(command);
    let choice = ["OMPI", "MPICH", "I_MPI"].map(|it| format!("{it}_{variable}={compiler}"));
    let (choice, wrapper) = (choice.join(" "), mpi.tool(wrapper));
    sandbox.must(&format!(
        "{choice} {wrapper} -w -s {options} -o app {source} driver.o"
    ));
}
