//! Real cubins, cores constructed around them, and MPI jobs on a stand-in for NVIDIA's driver.

use std::fmt::{self, Write};
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::process::Command;

use super::{Mpi, Outcome, Sandbox, cache, line_of, repository};

pub const HALO: &str = "tests/gpu/nvidia/halo.cu";
pub const APP: &str = "tests/gpu/nvidia/app.c";
pub const ALL_LANES: u32 = u32::MAX;
const BLOCK_SCOPE: u32 = 3;

pub fn tool(name: &str) -> String {
    let path = cache("cuda/bin").join(name);
    assert!(path.exists(), "{path:?} is missing; run scripts/setup test");
    path.display().to_string()
}

/// A folder in the cache in which `script` has run on these fixtures, once for their content.
fn built(fixtures: &[&str], script: &str) -> PathBuf {
    let source = |name: &&str| fs::read(repository("tests/gpu/nvidia").join(name)).unwrap();
    let (sources, mut key) = (
        Vec::from_iter(fixtures.iter().map(source)),
        DefaultHasher::new(),
    );
    (&sources, script, fs::read(cache("cuda/complete")).ok()).hash(&mut key);
    let folder = cache(&format!("cuda-built/{:016x}", key.finish()));
    fs::create_dir_all(&folder).unwrap();
    let turn = File::create(folder.join("lock")).unwrap();
    turn.lock().unwrap();
    if !folder.join("complete").exists() {
        for (name, source) in fixtures.iter().zip(sources) {
            fs::write(folder.join(name), source).unwrap();
        }
        let mut command = Command::new("timeout");
        command
            .args(["300", "bash", "-ec", script])
            .current_dir(&folder);
        let outcome = Outcome::from(command.output().unwrap());
        assert_eq!(outcome.status, Some(0), "{script}\n{outcome:?}");
        fs::write(folder.join("complete"), "").unwrap();
    }
    folder
}

/// As `nvdisasm -gi` lists it.
#[derive(Clone, Debug)]
pub struct Instruction {
    section: String,
    offset: u64,
    pub symbol: String,
    pub text: String,
    /// Files and lines, outermost first.
    pub lines: Vec<(String, u32)>,
}

impl Instruction {
    pub fn next(&self) -> Self {
        Self {
            offset: self.offset + 16,
            ..self.clone()
        }
    }
}

impl fmt::Display for Instruction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}+{:x}", self.section, self.offset)
    }
}

pub struct Cubin {
    pub folder: PathBuf,
    pub instructions: Vec<Instruction>,
    pub is_debug_build: bool,
}

impl Cubin {
    /// halo.cu for an H100, built with these flags.
    pub fn halo(flags: &str) -> Self {
        let nvcc = tool("nvcc");
        Self::build(&format!(
            "{nvcc} -cubin -arch=sm_90 {flags} halo.cu -o cubin"
        ))
    }

    /// As `halo("-lineinfo")`, but its kernel is not called `stencil`.
    pub fn with_kernel(name: &str) -> Self {
        Self::halo(&format!("-lineinfo -DKERNEL={name}"))
    }

    /// halo.cu and relax.cu, compiled apart and linked.
    pub fn linked(flags: &str) -> Self {
        let (nvcc, nvlink) = (tool("nvcc"), tool("nvlink"));
        Self::build(&format!(
            "for unit in halo relax; do {nvcc} -cubin -rdc=true -arch=sm_90 {flags} $unit.cu; done
             {nvlink} -arch=sm_90 {} halo.cubin relax.cubin -o cubin",
            if flags == "-G" { "-g" } else { "" }
        ))
    }

    fn build(script: &str) -> Self {
        let script = format!("{script}\n{} -c -gi cubin >listing", tool("nvdisasm"));
        let folder = built(&["halo.cu", "relax.cu"], &script);
        let listing = fs::read_to_string(folder.join("listing")).unwrap();
        let (mut instructions, mut section, mut symbol) = (Vec::new(), "", "");
        let (mut lines, mut are_lines_used) = (Vec::new(), false);
        for line in listing.lines().map(str::trim) {
            let operand = |of| Some(line.strip_prefix(of)?.split(',').next()?.trim());
            if let Some(name) = operand(".section\t") {
                (section, lines) = (name, Vec::new());
            } else if let Some(name) = operand(".type") {
                symbol = name;
            } else if let Some(rest) = line.strip_prefix("//## File \"") {
                if std::mem::take(&mut are_lines_used) {
                    lines.clear();
                }
                let (file, rest) = rest.split_once("\", line ").unwrap();
                let number = rest.split(' ').next().unwrap().parse().unwrap();
                lines.insert(0, (file.to_owned(), number));
            } else if let Some((offset, text)) =
                line.strip_prefix("/*").and_then(|l| l.split_once("*/"))
            {
                are_lines_used = true;
                instructions.push(Instruction {
                    section: section.to_owned(),
                    offset: u64::from_str_radix(offset, 16).unwrap(),
                    symbol: symbol.to_owned(),
                    text: text.trim().to_owned(),
                    lines: lines.clone(),
                });
            }
        }
        Self {
            folder,
            instructions,
            is_debug_build: script.contains(" -G "),
        }
    }

    /// The last instruction of this kind at the line of halo.cu that holds `mark`.
    #[track_caller]
    pub fn at(&self, mark: &str, opcode: &str) -> Instruction {
        let line = line_of(HALO, mark);
        let is_there = |it: &&Instruction| {
            let is_own = |(file, at): &(String, u32)| file.ends_with("halo.cu") && *at == line;
            it.text.contains(opcode) && it.lines.last().is_some_and(is_own)
        };
        let found = self.instructions.iter().rfind(is_there);
        found
            .unwrap_or_else(|| panic!("no {opcode} at {mark}"))
            .clone()
    }

    /// The counter and return addresses of a lane that spins in `halo_wait`.
    pub fn spinning(&self) -> [Instruction; 3] {
        let after = |mark| self.at(mark, "CALL").next();
        [
            self.at("// spins", "LD"),
            after("// waits for"),
            after("// exchanges"),
        ]
    }

    pub fn barrier(&self) -> Instruction {
        self.at("// meets", "BAR.SYNC")
    }

    pub fn store(&self) -> Instruction {
        self.at("// stores", "ST")
    }
}

/// The state of a process's GPUs. Each step adds to the last device, kernel or warps.
#[derive(Clone, Default)]
pub struct Core(String);

impl Core {
    /// One GPU that runs halo.cu's kernel. Each `seed` has its own load address.
    pub fn of(cubin: &Cubin, seed: u32) -> Self {
        Self::default()
            .device(seed)
            .load(cubin)
            .launch(&cubin.barrier())
    }

    fn step(mut self, step: fmt::Arguments) -> Self {
        writeln!(self.0, "{step}").unwrap();
        self
    }

    pub fn device(self, seed: u32) -> Self {
        let base = 0x7f00_0010_0000 + u64::from(seed) * 0x1_0123_4500;
        self.step(format_args!("device {base:x}"))
    }

    pub fn load(self, cubin: &Cubin) -> Self {
        self.load_without(cubin, "-")
    }

    /// As the driver does while `function` has not been needed.
    pub fn load_without(self, cubin: &Cubin, function: &str) -> Self {
        self.step(format_args!(
            "cubin {}/cubin {function}",
            cubin.folder.display()
        ))
    }

    /// The kernel that holds this instruction.
    pub fn launch(self, within: &Instruction) -> Self {
        self.step(format_args!("grid {}+0", within.section))
    }

    pub fn warps(self, count: u64) -> Self {
        self.step(format_args!("warps {count:x} 0 -"))
    }

    /// The first lanes of a warp are its active ones. `stack` is the counter, then return addresses.
    pub fn lanes(self, mask: u32, stack: &[Instruction]) -> Self {
        let stack = Vec::from_iter(stack.iter().map(Instruction::to_string)).join(" ");
        self.step(format_args!("lanes {mask:x} 0 {stack}"))
    }

    pub fn spinning(self, cubin: &Cubin, count: u64) -> Self {
        self.warps(count).lanes(ALL_LANES, &cubin.spinning())
    }

    pub fn at_barrier(self, cubin: &Cubin, count: u64) -> Self {
        self.step(format_args!("warps {count:x} {BLOCK_SCOPE} -"))
            .lanes(ALL_LANES, &[cubin.barrier().next()])
    }

    /// A warp that raised `exception`, a `CUDBGException_t`, and went on by one instruction.
    pub fn faulted(self, at: &Instruction, exception: u32) -> Self {
        self.step(format_args!("warps 1 0 {at}")).step(format_args!(
            "lanes {ALL_LANES:x} {exception:x} {}",
            at.next()
        ))
    }

    pub fn faulted_and_exited(self, at: &Instruction, exception: u32) -> Self {
        self.step(format_args!("exited {exception:x} {at}"))
    }

    pub fn write(&self, sandbox: &Sandbox, name: &str) {
        self.write_as(sandbox, name, "current");
    }

    /// With the rows of an `old`, `current` or `future` driver.
    pub fn write_as(&self, sandbox: &Sandbox, name: &str, driver: &str) {
        let headers = cache("cuda/targets/x86_64-linux/include");
        let build = format!(
            "g++ -std=c++17 -I{} write_core.cpp -o write",
            headers.display()
        );
        let writer = built(&["write_core.cpp"], &build).join("write");
        fs::write(sandbox.path("script"), &self.0).unwrap();
        sandbox.must(&format!("{} {name} {driver} <script", writer.display()));
    }
}

/// Builds `./app`, whose ranks have these GPUs. Those ranks that its arguments name wait in
/// `cudaStreamSynchronize`, and the others in `MPI_Barrier`.
pub fn build_job(sandbox: &Sandbox, mpi: Mpi, gpus: &[Core]) {
    install_driver(sandbox, "580.65.06");
    sandbox.build(mpi, APP, "-L. -l:libcuda.so.1 -Wl,-rpath,'$ORIGIN'");
    for (rank, gpu) in gpus.iter().enumerate() {
        gpu.write(sandbox, &format!("{rank}.nvcudmp"));
    }
}

/// The path of a stand-in for NCCL, which is to be preloaded.
pub fn stand_in_for_nccl() -> String {
    let build = "gcc -O2 -shared -fPIC -pthread nccl.c -o libnccl.so.2";
    let library = built(&["nccl.c"], build).join("libnccl.so.2");
    library.display().to_string()
}

pub fn install_driver(sandbox: &Sandbox, version: &str) {
    let build = "gcc -O2 -g -shared -fPIC -pthread -Wl,-soname,libcuda.so.1 driver.c -o driver";
    let (driver, name) = (
        built(&["driver.c"], build).join("driver"),
        format!("libcuda.so.{version}"),
    );
    fs::copy(driver, sandbox.path(&name)).unwrap();
    sandbox.must(&format!("ln -sf {name} libcuda.so.1"));
}
