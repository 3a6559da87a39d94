//! One rank of a calibration job. It loads the MPI library, and makes the calls that it is sent.
//!
//! Between calls it sleeps outside MPI, so its memory stands still. Its standard input is kept for
//! PMI, and its standard output is the socket to the calibrating process.
#![allow(unsafe_code)]

use std::ffi::{OsString, c_int, c_void};
use std::fs::File;
use std::io::{self, BufReader};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};
use whyhang_protocol::wire::{self, WireError};

/// MPI's functions take only integers and pointers, and ignore any beyond their own.
type Function = unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64, u64, u64) -> c_int;

#[derive(Clone, Serialize, Deserialize)]
pub enum Argument {
    Value(u64),
    /// The address of one of the library's variables.
    Symbol(String),
    /// The address of a word with this value. The reply has its value after the call.
    Word(u64),
    /// The address of these bytes, which are never freed. The reply has that address.
    Bytes(Vec<u8>),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Call {
    pub function: String,
    pub arguments: Vec<Argument>,
}

#[derive(Serialize, Deserialize)]
pub struct Batch {
    pub calls: Vec<Call>,
    /// To be made every millisecond after the reply, until the next batch comes.
    pub then_poll: Option<Call>,
}

#[derive(Serialize, Deserialize)]
pub struct Return {
    pub code: i32,
    pub outputs: Vec<u64>,
}

/// The reply to each batch of calls. An error is the loader's message.
pub type Reply = Result<Vec<Return>, String>;

pub fn serve() -> ! {
    let _ = prctl::set_pdeathsig(Signal::SIGKILL);
    let _ = prctl::set_name(c"whyhang-helper");
    let _ = answer_all();
    std::process::exit(0)
}

fn answer_all() -> Result<(), WireError> {
    let socket = UnixStream::from(io::stdout().as_fd().try_clone_to_owned()?);
    let null = File::options().write(true).open("/dev/null")?;
    nix::unistd::dup2_stdout(null).map_err(io::Error::from)?;
    let mut sender = wire::Sender::new(socket.try_clone()?)?;
    let mut receiver = wire::Receiver::new(BufReader::new(&socket))?;
    let path: OsString = receiver.receive()?;
    // SAFETY: this process exists to run that library, and has no more rights than the rank that did.
    let library = unsafe { Library::open(Some(path), RTLD_LAZY | RTLD_GLOBAL) };
    loop {
        let Batch { calls, then_poll } = receiver.receive()?;
        let reply: Reply = match &library {
            Ok(library) => calls.into_iter().map(|it| make(library, it)).collect(),
            Err(error) => Err(loader_message(error)),
        };
        sender.send(&reply)?;
        if let (Ok(library), Some(call)) = (&library, then_poll.filter(|_| has_succeeded(&reply))) {
            while poll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLIN)], 1u8) == Ok(0) {
                let _ = make(library, call.clone());
            }
        }
    }
}

fn has_succeeded(reply: &Reply) -> bool {
    (reply.as_ref()).is_ok_and(|returns| returns.iter().all(|it| it.code == 0))
}

fn make(library: &Library, call: Call) -> Result<Return, String> {
    let (mut values, mut outputs) = ([0; 10], Vec::new());
    for (value, argument) in values.iter_mut().zip(call.arguments) {
        *value = match argument {
            Argument::Value(value) => value,
            Argument::Symbol(name) => address(library, &name)? as u64,
            Argument::Word(initial) => {
                let word = Box::into_raw(Box::new(initial));
                outputs.push(Ok(word));
                word as u64
            }
            Argument::Bytes(bytes) => {
                let start = bytes.leak().as_mut_ptr() as u64;
                outputs.push(Err(start));
                start
            }
        };
    }
    let function = address(library, &call.function)?;
    let [a, b, c, d, e, f, g, h, i, j] = values;
    // SAFETY: our own parent names an MPI function, with the arguments that the standard gives it.
    let code = unsafe {
        std::mem::transmute::<*mut c_void, Function>(function)(a, b, c, d, e, f, g, h, i, j)
    };
    // SAFETY: each word was allocated above, and is never freed.
    let read = |word: *mut u64| unsafe { word.read() };
    let outputs = (outputs.into_iter()).map(|it| it.map_or_else(|start| start, read));
    Ok(Return {
        code,
        outputs: outputs.collect(),
    })
}

fn address(library: &Library, name: &str) -> Result<*mut c_void, String> {
    // SAFETY: only the symbol's address is taken.
    let symbol = unsafe { library.get::<*mut c_void>(name) };
    symbol.map(|it| *it).map_err(|error| loader_message(&error))
}

fn loader_message(error: &libloading::Error) -> String {
    std::error::Error::source(error).map_or_else(|| error.to_string(), ToString::to_string)
}
