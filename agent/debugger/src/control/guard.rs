//! A process that takes the breakpoints out if the agent dies with ranks running, as it does when
//! memory runs out or a vendor's library crashes. A rank that reaches one first is lost, unless it has
//! the recorder's handler.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{ChildStdin, Command, Stdio};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc;
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{SigSet, Signal, kill};
use serde::{Deserialize, Serialize};
use whyhang_model::Pid;
use whyhang_protocol::wire;
use whyhang_recorder_abi::arch::CodeUnit;
use whyhang_recorder_abi::trap_table::AGENT_SIGNAL;
use whyhang_target::process::raw;
use whyhang_target::process::task::{Stat, Task};
use whyhang_target::process::tracee::{self, WaitStatus};
use whyhang_target::sync::lock;

use super::code_patches::CodePatches;
use super::thread::Thread;
use super::trap_handler;

/// The agent's files close a moment before the kernel lets its tracees go.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

/// Each is sent before what it announces is done.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum GuardMessage {
    /// An address, and the code that belongs there.
    Patched(u64, CodeUnit),
    /// Its threads may have watchpoints, or the signal mask of a step that ends at a breakpoint.
    Watched,
    /// The address of the recorder's table, which has the signal mask of a thread that is stepped.
    TrapTable(u64),
    /// By SIGSTOP, for another debugger.
    Suspended,
    /// Nothing of ours is in the rank any more.
    Clean,
}

/// Without a guard, debugging still works.
pub fn tell(pid: Pid, message: GuardMessage) {
    static LINK: LazyLock<Mutex<Option<wire::Sender<ChildStdin>>>> =
        LazyLock::new(|| Mutex::new(start()));
    if let Some(link) = lock(&LINK).as_mut() {
        let _ = link.send(&(pid, message));
    }
}

/// Its name is not ours, so that `pkill whyhang` leaves it to do its work. It must not be the
/// tracer thread's child, which would wait for it as for a rank.
fn start() -> Option<wire::Sender<ChildStdin>> {
    let spawn = || {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("debug-guard").arg("guard").process_group(0);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
    };
    let mut child = std::thread::Builder::new()
        .spawn(spawn)
        .ok()?
        .join()
        .ok()?
        .ok()?;
    wire::Sender::new(child.stdin.take()?).ok()
}

/// Runs this process as the guard.
pub fn serve() {
    let _ = nix::sys::prctl::set_name(c"debug-guard");
    let _ = SigSet::all().thread_block();
    let Ok(mut link) = wire::Receiver::new(io::stdin().lock()) else {
        return;
    };
    let (mut patched, mut others, mut tables) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    while let Ok((pid, message)) = link.receive::<(Pid, GuardMessage)>() {
        match message {
            // The open file stays that process's, whoever gets its pid.
            GuardMessage::Patched(address, original) => {
                if let Ok(patches) = patched.entry(pid).or_insert_with(|| CodePatches::new(pid)) {
                    patches.adopt(address, original);
                }
            }
            GuardMessage::Watched | GuardMessage::Suspended => {
                let stat = Stat::read(&format!("/proc/{pid}/stat"));
                others.extend(stat.map(|stat| ((pid, message), stat.start_time)));
            }
            GuardMessage::TrapTable(address) => drop(tables.insert(pid, address)),
            GuardMessage::Clean => {
                tables.remove(&pid);
                patched.remove(&pid);
                others.retain(|&(own, _), _| own != pid);
            }
        }
    }
    patched
        .values()
        .flatten()
        .for_each(CodePatches::restore_all);
    let (deadline, mut threads) = (Instant::now() + RELEASE_TIMEOUT, BTreeMap::new());
    for ((pid, message), start_time) in others {
        let tasks = Task::list(pid, start_time);
        match message {
            GuardMessage::Watched => {
                threads.extend(tasks.iter().filter_map(|it| seize(it, deadline)))
            }
            _ if tasks.is_empty() => {}
            _ => drop(kill(raw(pid), Signal::SIGCONT)),
        }
    }
    while !threads.is_empty()
        && let Some((tid, status)) = tracee::await_any_status()
    {
        match (status, threads.remove(&tid)) {
            (WaitStatus::Stopped { event: 1.., .. }, Some(thread))
                if tracee::has_pending_trap(tid, AGENT_SIGNAL) =>
            {
                tracee::restart(libc::PTRACE_CONT, tid, 0);
                threads.insert(tid, thread);
            }
            (WaitStatus::Stopped { signal, event }, Some(mut thread)) => {
                let signal = (event == 0).then_some(signal);
                thread.resume_interrupted_call(signal.unwrap_or(0));
                let _ = thread.arm(&[]);
                // Detaching cancels a step that has not begun, and so the trap that would do this.
                if let Some(&table) = tables.get(&thread.pid) {
                    trap_handler::restore_mask(tid, table);
                }
                // The recorder has yet to undo what a breakpoint or a step has done.
                let is_for_handler = || {
                    let info = ptrace::getsiginfo(raw(tid));
                    info.is_ok_and(|it| it.si_code != libc::TRAP_HWBKPT) && thread.handles_traps()
                };
                thread.signal = signal.filter(|&it| it != libc::SIGTRAP || is_for_handler());
                thread.detach();
            }
            _ => {}
        }
    }
}

fn seize(&Task { pid, tid, .. }: &Task, deadline: Instant) -> Option<(Pid, Thread)> {
    while let Err(error) = ptrace::seize(raw(tid), Options::empty()) {
        (error == Errno::EPERM && Instant::now() < deadline).then_some(())?;
        std::thread::sleep(Duration::from_micros(100));
    }
    let mut thread = Thread::new(pid, tid, 0);
    // With whatever the agent has left there.
    thread.armed = vec![Default::default()];
    thread.request_stop();
    Some((tid, thread))
}
