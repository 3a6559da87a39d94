//! Takes a generated program from call to call, and compares what is read with what was passed.

use std::fmt;
use std::sync::Arc;

use nix::sys::signal::Signal;
use nix::sys::{ptrace, wait};
use whyhang_arguments::{BlockedCall, CallArguments, Code, LocalRank, ThreadView};
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::mpi_library::MpiLibrary;
use whyhang_debuginfo::unwind;
use whyhang_model::{Pid, Tag};
use whyhang_target::arch::Registers;
use whyhang_target::arch::stopped_thread::thread_pointer;

use super::generator::{Call, SIZE, SUBJECT};
use crate::support::{Job, Process, Sandbox, emulated, eventually};

/// A running program, which stands in one call after the other.
pub struct Run<'a> {
    sandbox: &'a Sandbox,
    pub job: Job,
    pub subject: Pid,
    /// Of each communicator, in C and in Fortran.
    handles: Vec<u64>,
    is_emulated: bool,
}

/// Peers, tags, roots, counts and communicators.
#[derive(Clone, Copy, Default)]
pub struct Score {
    pub calls: usize,
    pub whole_calls: usize,
    pub arguments: usize,
    pub recovered: usize,
}

impl<'a> Run<'a> {
    pub fn start(sandbox: &'a Sandbox, command: &str) -> Self {
        let mut job = sandbox.start(command);
        let line = job.await_line("subject ");
        let mut numbers = line.split(' ').map(|word| word.parse::<u64>().unwrap());
        Self {
            sandbox,
            job,
            subject: Pid(numbers.next().unwrap() as i32),
            handles: numbers.collect(),
            is_emulated: command.contains("qemu-aarch64"),
        }
    }

    /// Visits each call once it is about to be made, and then lets it return.
    pub fn each(mut self, calls: &[Call], mut visit: impl FnMut(&mut Self, &Call)) {
        for (index, call) in calls.iter().enumerate() {
            assert_eq!(self.job.await_line("call "), index.to_string());
            visit(&mut self, call);
            for rank in (0..SIZE).filter(|&rank| rank != SUBJECT) {
                self.release(rank);
            }
        }
        self.job.await_line("done");
        self.sandbox.end_all();
    }

    /// Holds the subject still while `read` gets its registers and its thread pointer.
    fn while_stopped<T>(&mut self, read: impl FnOnce(Registers, u64) -> T) -> T {
        if self.is_emulated {
            Process(self.subject.0).signal(Signal::SIGUSR2);
            let (registers, thread_pointer) =
                emulated::registers(&self.job.await_line("registers "));
            let result = read(registers, thread_pointer);
            self.release(SUBJECT);
            return result;
        }
        let pid = whyhang_target::process::raw(self.subject);
        ptrace::seize(pid, ptrace::Options::empty()).unwrap();
        ptrace::interrupt(pid).unwrap();
        wait::waitpid(pid, None).unwrap();
        let registers = ptrace::getregs(pid).unwrap();
        let result = read(Registers::from(&registers), thread_pointer(&registers));
        ptrace::detach(pid, None).unwrap();
        result
    }

    fn release(&self, rank: u32) {
        std::fs::write(self.sandbox.path(&format!("go{rank}")), "x").unwrap();
    }

    /// With the library's code where that is open, and from the program's side alone. None unless
    /// the subject is in MPI.
    fn read(&mut self, space: &AddressSpace, code: &Code) -> Option<[Option<BlockedCall>; 2]> {
        let library = MpiLibrary::of(space).unwrap();
        let closed = MpiLibrary {
            is_open_source: false,
            ..library.clone()
        };
        self.while_stopped(|registers, thread_pointer| {
            let view = ThreadView {
                space,
                stack: &unwind::unwind(registers, space, &space.memory),
                memory: &space.memory,
                thread_pointer: Some(thread_pointer),
            };
            whyhang_arguments::is_in_mpi(view.stack)
                .then(|| [library, closed].map(|it| BlockedCall::read(&view, &it, code)))
        })
    }

    /// For each argument, whether it is right, if it is known.
    fn judge(&self, call: &Call, found: &CallArguments) -> Vec<Option<bool>> {
        let handle = |is_fortran| self.handles[2 * call.communicator + usize::from(is_fortran)];
        let mut all = vec![found.communicator.map(|it| {
            it.number == handle(it.is_fortran)
                && it.is_world == (call.communicator == 0)
                && !it.is_self
        })];
        let source = match call.is_wild {
            true => LocalRank::Any,
            false => LocalRank::Number(call.source),
        };
        let transfers = [
            (
                call.sends(),
                found.send,
                LocalRank::Number(call.peer),
                call.tag,
            ),
            (
                call.receives(),
                found.receive,
                source,
                call.tag + i32::from(call.sends()),
            ),
        ];
        for (_, found, peer, tag) in transfers.into_iter().filter(|it| it.0) {
            all.push(found.and_then(|it| Some(it.peer? == peer)));
            all.push(found.and_then(|it| Some(it.tag? == Tag::Value(tag))));
            let is_right = |bytes| bytes == call.count * call.element_size;
            let count =
                found.and_then(|it| Some(it.count? == call.count && it.bytes.is_none_or(is_right)));
            all.extend(call.has_count().then_some(count));
        }
        let root = found
            .root
            .flatten()
            .map(|it| it == LocalRank::Number(call.peer));
        all.extend(call.has_root().then_some(root));
        let is_collective = !call.sends() && !call.receives();
        let count = found.count.flatten().map(|count| count == call.count);
        all.extend((is_collective && call.has_count()).then_some(count));
        all
    }
}

/// Runs `job`, and fails at a wrong value. The second score is for the program's side alone.
pub fn score(sandbox: &Sandbox, job: &str, calls: &[Call], what: &str) -> [Score; 2] {
    let (run, code) = (Run::start(sandbox, job), Code::default());
    let mut space = AddressSpace::read(run.subject, &Arc::default()).unwrap();
    if run.is_emulated {
        space.maps = Arc::new(emulated::maps(&space));
    }
    let mut scores = [Score::default(); 2];
    run.each(calls, |run, call| {
        // The first reading may be from anywhere on the way into the call, and must be right too.
        for is_counted in [false, true] {
            let readings = eventually(|| run.read(&space, &code).ok_or(format!("{call:?}")));
            for ((found, score), side) in readings.iter().zip(&mut scores).zip(["all", "program"]) {
                let none = CallArguments::default();
                let judged = run.judge(call, found.as_ref().map_or(&none, |it| it.arguments(true)));
                let is_named = found
                    .as_ref()
                    .is_none_or(|it| it.call.name()[4..] == *call.name);
                assert!(
                    is_named && !judged.contains(&Some(false)),
                    "{what}: {call:?}: {found:?}"
                );
                let recovered = judged.iter().flatten().count();
                if is_counted && recovered < judged.len() {
                    println!(
                        "{what}, {side}: pattern {} of {}: {judged:?}",
                        call.pattern, call.name
                    );
                }
                if is_counted {
                    *score += Score {
                        calls: 1,
                        whole_calls: usize::from(recovered == judged.len()),
                        arguments: judged.len(),
                        recovered,
                    };
                }
            }
        }
    });
    scores
}

impl Score {
    pub fn share(self) -> f64 {
        self.recovered as f64 / self.arguments as f64
    }
}

impl std::ops::AddAssign for Score {
    fn add_assign(&mut self, other: Self) {
        self.calls += other.calls;
        self.whole_calls += other.whole_calls;
        self.arguments += other.arguments;
        self.recovered += other.recovered;
    }
}

impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (
            percent,
            Self {
                calls,
                whole_calls,
                arguments,
                recovered,
            },
        ) = (100.0 * self.share(), self);
        write!(
            f,
            "{recovered} of {arguments} arguments ({percent:.1}%), {whole_calls} of {calls} calls whole"
        )
    }
}
