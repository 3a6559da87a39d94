//! Building a program, and reading its stack while it blocks.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::symbols::SymbolRequests;
use whyhang_debuginfo::unwind::{self, StackEnd};
use whyhang_model::{Gap, ModuleRole, Pid, Rank, Trust};
use whyhang_target::arch::Registers;

pub const STUCK: &str = include_str!("programs/stuck.c");
pub const SHAPES: &str = include_str!("programs/shapes.c");
const RELAY: &str = include_str!("../../../../tests/programs/relay.c");

pub const BUILD_STUCK: &str = "cc -O2 -g -fomit-frame-pointer -rdynamic -o app stuck.c -ldl";

pub fn line_of(source: &str, mark: &str) -> u32 {
    let comment = format!("/* {mark} */");
    let index = source.lines().position(|line| line.contains(&comment));
    index.expect(mark) as u32 + 1
}

/// A temporary folder with the sources.
pub struct Folder(TempDir);

impl Folder {
    pub fn after(script: &str) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        for (name, text) in [("stuck.c", STUCK), ("shapes.c", SHAPES), ("relay.c", RELAY)] {
            fs::write(folder.path(name), text).unwrap();
        }
        folder.must(script);
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    pub fn must(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        let output = shell
            .args(["-ec", script])
            .current_dir(&self.0)
            .output()
            .unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// The stack of `./app MODE`, once it blocks.
    pub fn backtrace(&self, mode: &str) -> Backtrace {
        let mut command = Command::new(self.path("app"));
        command.arg(mode).current_dir(&self.0);
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = KillOnDrop(child.unwrap());
        let ready = child.0.stdout.as_mut().unwrap().read_exact(&mut [0]);
        ready.expect("the program says that it is about to block");
        Backtrace::of(Pid(child.0.id() as _))
    }
}

struct KillOnDrop(Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The kernel shows the stack pointer and program counter of a thread that sleeps in a call.
fn registers_in_read(pid: Pid) -> Registers {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        let text = fs::read_to_string(format!("/proc/{pid}/syscall")).unwrap();
        if let [number, .., sp, pc] = Vec::from_iter(text.split_whitespace())[..]
            && number.parse() == Ok(nix::libc::SYS_read)
        {
            let hex = |word: &str| u64::from_str_radix(&word[2..], 16).unwrap();
            return Registers::at_kernel_entry(hex(pc), hex(sp), None);
        }
        assert!(Instant::now() < deadline, "{text}");
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[derive(Debug)]
pub struct NamedFrame {
    pub function: String,
    /// The file's name and the line.
    pub line: Option<(String, u32)>,
    pub is_inlined: bool,
    pub is_interrupted: bool,
    pub trust: Trust,
}

pub struct Backtrace {
    /// The frames of the program and its own library, outermost first and without `_start`.
    pub frames: Vec<NamedFrame>,
    pub end: StackEnd,
    pub gaps: Vec<Gap>,
}

impl Backtrace {
    fn of(pid: Pid) -> Self {
        let registers = registers_in_read(pid);
        let space = AddressSpace::read(pid, &Default::default()).unwrap();
        let stack = unwind::unwind(registers, &space, &space.memory);
        // The C library's debug information is slow to unpack, and not everywhere installed.
        let own = stack.frames.iter().rev().filter_map(|frame| {
            let place = frame.place.as_ref()?;
            (place.binary.module.role == ModuleRole::Program).then_some((frame, place))
        });
        let (mut requests, mut users) = (SymbolRequests::default(), BTreeMap::new());
        for (_, place) in own.clone() {
            requests.add(place);
            users.insert(place.binary.id, Rank(0).into());
        }
        let snapshot = requests.lines(&users, None);
        let mut frames = Vec::new();
        for (frame, place) in own {
            let sources = snapshot.symbols.location(place.address()).frames();
            frames.extend(sources.enumerate().map(|(depth, source)| NamedFrame {
                function: source.function.clone().unwrap_or("??".to_owned()),
                line: (source.source.as_ref()).map(|at| (at.file_name().to_owned(), at.line)),
                is_inlined: depth > 0,
                is_interrupted: frame.interrupted,
                trust: frame.trust,
            }));
        }
        frames.retain(|frame| frame.function != "_start");
        Self {
            frames,
            end: stack.end,
            gaps: snapshot.gaps.into_keys().collect(),
        }
    }

    pub fn functions(&self) -> Vec<&str> {
        self.frames.iter().map(|frame| &*frame.function).collect()
    }

    pub fn frame(&self, function: &str) -> &NamedFrame {
        let frame = self.frames.iter().find(|it| it.function == function);
        frame.expect(function)
    }

    /// No frame, name or line is missing, and none is a guess.
    pub fn is_whole(&self) -> bool {
        let is_certain = |frame: &NamedFrame| frame.trust != Trust::Scan;
        self.end == StackEnd::Outermost
            && self.gaps.is_empty()
            && self.frames.iter().all(is_certain)
    }
}

pub fn stuck_line(mark: &str) -> Option<(String, u32)> {
    Some(("stuck.c".to_owned(), line_of(STUCK, mark)))
}
