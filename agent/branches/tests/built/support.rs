//! Builds a program of shapes, and runs it with the stand-in for MPI.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use nix::sys::{ptrace, wait};
use tempfile::TempDir;
use whyhang_branches::Code;
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::unwind::{self, Frame};
use whyhang_model::{CallPath, Divergence, Pid};
use whyhang_target::arch::Registers;

use crate::emulated;

pub struct Program {
    folder: TempDir,
    /// It is built for aarch64, and runs in QEMU's emulator of one process.
    is_emulated: bool,
}

pub struct Running {
    child: Child,
    pub space: AddressSpace,
    /// The calls of each shape's ranks, one after the other.
    pub runs: Vec<Vec<(String, CallPath)>>,
    /// As an emulated program has printed them.
    registers: Option<Registers>,
}

pub fn source(name: &str) -> PathBuf {
    (Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/built/programs")).join(name)
}

pub fn with_source() -> Code {
    Code::new(Some(nix::unistd::geteuid().as_raw()))
}

impl Program {
    /// `command` is a compiler with its options.
    pub fn build(command: &str, name: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let compile = |command: &str, name| {
            let mut words = command.split(' ');
            let mut command = Command::new(words.next().unwrap());
            command.args(words).arg(source(name)).current_dir(&folder);
            assert!(command.status().unwrap().success());
        };
        let is_emulated = command.contains("aarch64");
        match is_emulated {
            true => compile("aarch64-linux-gnu-gcc -DEMULATED -c", "driver.c"),
            false => compile("cc -c", "driver.c"),
        }
        compile(&format!("{command} -g -w driver.o"), name);
        Self {
            folder,
            is_emulated,
        }
    }

    /// It stays in rank 1's last call of the shape `stop_in`, or else at its end.
    pub fn run(&self, stop_in: Option<usize>) -> Running {
        let emulator = [
            "qemu-aarch64",
            "-cpu",
            "max,pauth-impdef=on",
            "-L",
            "/usr/aarch64-linux-gnu",
        ];
        let mut child = Command::new("env")
            .args(emulator.iter().filter(|_| self.is_emulated))
            .arg(self.folder.path().join("a.out"))
            .args(stop_in.map(|shape| shape.to_string()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut lines = Vec::from_iter(lines.map(Result::unwrap).take_while(|line| line != "end"));
        let registers = lines.pop_if(|line| line.starts_with("registers"));
        let registers = registers.map(|line| emulated::registers(&line["registers ".len()..]).0);
        let mut space = AddressSpace::read(Pid(child.id() as i32), &Arc::default()).unwrap();
        if self.is_emulated {
            space.maps = Arc::new(emulated::maps(&space));
        }
        let call = |line: &String| {
            let mut words = line.split(' ').skip(1);
            let name = words.next().unwrap().to_owned();
            let places = words.map(|word| space.place(word.parse().unwrap()).unwrap());
            (name, CallPath(places.map(|it| it.address()).collect()))
        };
        let runs = lines.split(|line| line == "run").skip(1);
        let runs = runs.map(|calls| calls.iter().map(call).collect()).collect();
        Running {
            child,
            space,
            runs,
            registers,
        }
    }
}

impl Running {
    /// Where the histories of a shape's ranks first differ. Copies of a call count as one, as they
    /// do in a diagnosis.
    pub fn divergence(&self, shape: usize) -> Divergence {
        let lines = |(name, path): &(String, CallPath)| {
            let of_address = |address: &whyhang_model::CodeAddress| {
                let mut all = self.space.maps.code().map(|(_, it)| self.space.binary(it));
                let binary = all.find(|it| it.id == address.module).unwrap();
                let is_own = binary.elf.has_debug_info();
                let frames = is_own.then(|| binary.debug_info().frames(&[address.offset]));
                let frames = frames.into_iter().flat_map(|it| it.into_values()).flatten();
                Vec::from_iter(frames.map(|frame| frame.source))
            };
            (name.clone(), Vec::from_iter(path.0.iter().map(of_address)))
        };
        let (usual, odd) = (&self.runs[2 * shape], &self.runs[2 * shape + 1]);
        let differ = |(one, other): (_, _)| one != other && lines(one) != lines(other);
        let at = usual.iter().zip(odd).position(differ).unwrap();
        Divergence::Paths {
            last_common: at.checked_sub(1).map(|at| odd[at].1.clone()),
            odd: odd[at].1.clone(),
            usual: usual[at].1.clone(),
        }
    }

    pub fn stack(&self) -> Vec<Frame> {
        if let Some(registers) = self.registers {
            return unwind::unwind(registers, &self.space, &self.space.memory).frames;
        }
        let pid = whyhang_target::process::raw(Pid(self.child.id() as i32));
        ptrace::attach(pid).unwrap();
        wait::waitpid(pid, None).unwrap();
        let registers = Registers::from(&ptrace::getregs(pid).unwrap());
        unwind::unwind(registers, &self.space, &self.space.memory).frames
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
