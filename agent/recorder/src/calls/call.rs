//! A call that is being recorded: its arguments, and running it in the library.

use core::ffi::c_int;

use whyhang_recorder_abi::calls::{CALL_COUNT, CALLS, CallId};
use whyhang_recorder_abi::layout::{ANY, Operation, RecordHeader};
use whyhang_recorder_containers::Zeroable;

use crate::library::{MpiAbi, MpiSymbol};
use crate::record::ThreadSlot;
use crate::sites::with_path;
use crate::sys::{Arguments, Function};
use crate::{python, record};

pub struct MpiCall<'a> {
    pub symbol: MpiSymbol,
    pub arguments: &'a mut Arguments,
    pub next: Function,
    pub thread: ThreadSlot,
    pub abi: &'static MpiAbi,
    pub strict: bool,
    /// It has a dispatcher of its own, and at most seven arguments.
    pub is_specialised: bool,
}

/// After an error, nobody knows which messages went through. Those of files are everyday, and
/// lose none.
#[cold]
fn note_error(symbol: MpiSymbol) {
    if !CALLS[symbol.index() % CALL_COUNT].0.starts_with("File_") {
        record::raise_flag(RecordHeader::INCOMPLETE);
    }
}

/// For a call from a library, whose return address is no line of the user's.
#[inline(never)]
fn site_of_path(thread: ThreadSlot, arguments: &Arguments, symbol: MpiSymbol, abi: &MpiAbi) -> u64 {
    let address = arguments.return_address();
    let is = |id: CallId| symbol.index() == id as usize;
    let site = with_path(&thread, arguments, |state, path| {
        if python::is_running() && (is(CallId::Send) || is(CallId::Recv) || is(CallId::Sendrecv)) {
            let communicator = arguments.word(if is(CallId::Sendrecv) { 10 } else { 5 });
            state.note_pickling(abi.handle(communicator), arguments.int(4), path, address);
        }
        state.paths.site(path)
    });
    site.filter(|&site| site != 0).unwrap_or(address)
}

impl MpiCall<'_> {
    /// A copy for a rare function that is not inlined. So the call itself can stay in registers.
    #[inline(always)]
    pub fn aside(&mut self) -> MpiCall<'_> {
        MpiCall {
            arguments: self.arguments,
            thread: self.thread.copy(),
            ..*self
        }
    }

    /// Runs the library's call, which counts as progress.
    #[inline(always)]
    pub fn run(&mut self) -> c_int {
        self.thread.slot().moves += 1;
        self.run_inside()
    }

    #[inline(always)]
    pub fn run_or_poll(&mut self, polls: bool) -> c_int {
        let slot = self.thread.slot();
        *(if polls {
            &mut slot.polls
        } else {
            &mut slot.moves
        }) += 1;
        self.run_inside()
    }

    #[inline(always)]
    fn run_inside(&mut self) -> c_int {
        self.thread.set_inside(true);
        let code = match self.is_specialised {
            true => self.next.forward_short(self.arguments),
            false => self.next.forward(self.arguments),
        };
        self.thread.set_inside(false);
        if code != 0 {
            note_error(self.symbol);
        }
        code
    }

    #[inline(always)]
    pub fn handle(&self, at: usize) -> u64 {
        self.abi.handle(self.arguments.word(at))
    }

    /// The handle that an argument points to.
    #[inline(always)]
    pub fn handle_at(&self, at: usize) -> u64 {
        self.abi.handle_at(self.arguments.pointer(at), 0)
    }

    /// From a count and the datatype after it.
    #[inline(always)]
    pub fn bytes(&self, at: usize) -> u64 {
        let count = match self.symbol.is_large() {
            true => self.arguments.word(at) as i64,
            false => self.arguments.int(at).into(),
        };
        self.abi.bytes(count, self.arguments.word(at + 1))
    }

    /// What tells an agent where the call was made. Not to be asked for within `with_state`.
    #[inline(always)]
    pub fn site(&self) -> u64 {
        let address = self.arguments.return_address();
        match record::addresses().program.contains(&(address as usize)) {
            true => address,
            false => site_of_path(self.thread.copy(), self.arguments, self.symbol, self.abi),
        }
    }

    #[inline(always)]
    pub fn operation(&self, kind: u32) -> Operation {
        let site = self.site();
        Operation {
            kind,
            peer: ANY,
            site,
            ..Operation::ZERO
        }
    }
}
