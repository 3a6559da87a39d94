//! The nonblocking sends of `--strict`.
//!
//! Most libraries never cancel a send, so a wait for a cancelled one returns only because the
//! message was buffered. That wait is allowed to, and must here too, though the send has been made
//! synchronous. So the message goes from a copy, and a send that is cancelled or freed goes on
//! without the program. A persistent request stays inactive, with such a send for each start.
//!
//! All this lies between the dispatcher and the library. The record has the program's own handles.

use core::ffi::c_int;

use whyhang_recorder_abi::calls::{CallForm, CallId};

use crate::abi::{Abi, Ask};
use crate::arguments::Pointer;
use crate::dispatch::Call;
use crate::entry::{Next, Spelling};
use crate::store::{Array, Block, Locked, Map, Slab, Zeroable};
use crate::sys;
use crate::thread::{self, with_state};

/// No library buffers a larger message unless it is told to, so those are left as they are.
const MAX_COPY: u64 = 256 << 10;
/// In nanoseconds. It is well under the time that a proof takes.
const LAST_WAIT: u64 = 300_000_000;
const MAX_SENDS: usize = 1 << 24;
/// MPICH's, and Open MPI's.
const MPI_ERR_OTHER: [c_int; 2] = [15, 16];

/// The first six arguments of a send.
#[derive(Clone, Copy)]
struct Message {
    buffer: usize,
    count: usize,
    datatype: usize,
    peer: usize,
    tag: usize,
    communicator: usize,
}

/// A synchronous send that is under way. Its request is zero if there is none.
#[derive(Clone, Copy)]
pub struct Transfer {
    request: u64,
    copy: Block,
}

#[derive(Clone, Copy)]
pub struct Send {
    /// The program's. Unless the send is persistent, that is the transfer's request.
    handle: u64,
    message: Message,
    /// For a persistent send, the id of its communicator. Otherwise zero.
    object: u64,
    /// Its communicator has no other rank.
    is_alone: bool,
    transfer: Transfer,
    /// After `MPI_Cancel`, a request that is complete and was not cancelled.
    stand_in: u64,
    /// Its place among the requests of the current call.
    position: usize,
}

struct Sends {
    by_handle: Map,
    sends: Slab<Send, MAX_SENDS>,
    /// Those that the program no longer waits for. They are tested in turn, to free their copies.
    abandoned: Array<Transfer>,
    turn: usize,
}

static SENDS: Locked<Sends> = Locked::new(Sends {
    by_handle: Map::EMPTY,
    sends: Slab::EMPTY,
    abandoned: Array::EMPTY,
    turn: 0,
});

pub fn begin() {
    let replace = |id, function: *const ()| Spelling::set_next(id, Next::at(function as usize));
    macro_rules! replace {
        ($function:ident: $($id:ident),*) => {
            $(replace(CallId::$id, $function::<{ CallId::$id as usize }> as _);)*
        };
    }
    replace!(complete_one: Wait, Test);
    replace!(complete_many: Waitall, Testall, Waitany, Testany, Waitsome, Testsome);
    replace(CallId::Request_get_status, get_status as _);
    replace(CallId::Start, start as _);
    replace(CallId::Startall, start_all as _);
    replace(CallId::Finalize, finalize as _);
    replace(CallId::Comm_disconnect, disconnect as _);
    replace(CallId::Cancel, cancel as _);
    replace(CallId::Request_free, free_request as _);
}

impl Call<'_> {
    /// What makes this standard send synchronous, unless it has to stay as it is.
    #[cold]
    pub fn synchronous_send(&self, form: CallForm) -> Option<Next> {
        // A buffer on a GPU may be one that only the network can read.
        let can_copy = || match self.bytes(1) {
            0 => self.arguments.int(1) == 0,
            bytes => bytes <= MAX_COPY && sys::is_readable(self.arguments.word(0)),
        };
        let function = match form {
            CallForm::Blocking => {
                return Some(self.spelling.as_call(CallId::Ssend).next())
                    .filter(|next| next.exists());
            }
            _ if self.arguments.int(3) < 0 || !can_copy() => return None,
            CallForm::Immediate => isend as *const (),
            CallForm::Persistent => object_id(self.handle(5)).map(|_| send_init as *const ())?,
        };
        Some(Next::at(function as usize))
    }
}

fn abi() -> &'static Abi {
    &thread::settings().expect("it is set before `begin`").abi
}

fn library(id: CallId) -> Next {
    Spelling::profiling(id).original()
}

fn object_id(communicator: u64) -> Option<u64> {
    with_state(|state| Some(state.object(communicator).map(|object| object.id)))?
}

fn address<T>(place: &mut T) -> usize {
    place as *mut T as usize
}

fn checked(code: c_int) -> Result<(), c_int> {
    if code == 0 { Ok(()) } else { Err(code) }
}

fn out_of_memory() -> c_int {
    MPI_ERR_OTHER[usize::from(abi().is_open_mpi())]
}

impl Send {
    fn new(handle: u64, message: Message) -> Self {
        let ask = |what| abi().ask::<i32>(what, message.communicator as u64);
        let is_alone = ask(Ask::Size) == Some(1) && ask(Ask::IsInter) == Some(0);
        Self {
            handle,
            message,
            is_alone,
            ..Self::ZERO
        }
    }

    /// It is out of the table while MPI has it, since MPI may then give its handle to another thread.
    fn take(handle: u64) -> Option<Self> {
        SENDS.with(|table| {
            let index = table.by_handle.remove(handle)?;
            table.sends.release(index);
            table.sends.get(index).copied()
        })
    }

    fn keep(self) {
        // Without memory for this, it is a plain synchronous send whose copy is never freed.
        SENDS.with(|table| {
            table
                .by_handle
                .insert(self.handle, table.sends.insert(self)?)
        });
    }

    fn is_persistent(&self) -> bool {
        self.object != 0
    }

    /// What MPI is asked about in place of the program's handle.
    fn awaited(&self) -> u64 {
        match (self.stand_in, self.transfer.request) {
            (0, 0) => self.handle,
            (0, request) | (request, _) => request,
        }
    }
}

impl Transfer {
    fn begin(message: Message, request: Pointer) -> Result<Self, c_int> {
        (0..2).for_each(|_| Self::test_abandoned());
        let (abi, communicator) = (abi(), message.communicator);
        let (mut copy, mut size, mut used) = (Block::NONE, 0i32, 0i32);
        let mut code = Ok(());
        if message.count as i32 != 0 {
            let (count, datatype) = (message.count, message.datatype);
            let words = [count, datatype, communicator, address(&mut size)];
            checked(abi.function(Ask::PackSize).with(words))?;
            copy = Block::new(size as usize).ok_or_else(out_of_memory)?;
            code = checked(abi.function(Ask::Pack).with([
                message.buffer,
                count,
                datatype,
                copy.address(),
                size as usize,
                address(&mut used),
                communicator,
            ]));
        }
        let send = |()| {
            checked(library(CallId::Issend).with([
                copy.address(),
                used as usize,
                abi.packed as usize,
                message.peer,
                message.tag,
                communicator,
                request.0,
            ]))
        };
        code.and_then(send).inspect_err(|_| copy.free())?;
        let request = abi.handle_at(request, 0);
        Ok(Self { request, copy })
    }

    fn is_complete(self) -> bool {
        let mut flag = 0i32;
        let words = [
            self.request as usize,
            address(&mut flag),
            abi().status_ignore,
        ];
        library(CallId::Request_get_status).with(words) != 0 || flag != 0
    }

    fn abandon(self) {
        SENDS.with(|table| table.abandoned.push(self));
    }

    fn next_abandoned() -> Option<Self> {
        SENDS.with(|table| {
            table.turn = (table.turn + 1).checked_rem(table.abandoned.len())?;
            table.abandoned.swap_remove(table.turn)
        })
    }

    fn test_abandoned() {
        if let Some(mut transfer) = Self::next_abandoned() {
            let mut flag = 0i32;
            let request = address(&mut transfer.request);
            library(CallId::Test).with([request, address(&mut flag), abi().status_ignore]);
            match flag {
                0 => transfer.abandon(),
                _ => transfer.copy.free(),
            }
        }
    }
}

extern "C" fn isend(
    buffer: usize,
    count: usize,
    datatype: usize,
    peer: usize,
    tag: usize,
    communicator: usize,
    request: usize,
) -> c_int {
    let message = Message {
        buffer,
        count,
        datatype,
        peer,
        tag,
        communicator,
    };
    match Transfer::begin(message, Pointer(request)) {
        Err(code) => return code,
        Ok(transfer) if abi().is_finished_request(transfer.request) => transfer.copy.free(),
        Ok(transfer) => Send {
            transfer,
            ..Send::new(transfer.request, message)
        }
        .keep(),
    }
    0
}

extern "C" fn send_init(
    buffer: usize,
    count: usize,
    datatype: usize,
    peer: usize,
    tag: usize,
    communicator: usize,
    request: usize,
) -> c_int {
    let (abi, mut own_type) = (abi(), 0usize);
    let words = [buffer, count, datatype, peer, tag, communicator, request];
    let code = library(CallId::Send_init).with(words);
    // The program may free its datatype. Unlike a duplicate, this calls none of its callbacks.
    let wrap = abi.function(Ask::ContiguousType);
    if code == 0
        && let Some(object) = object_id(abi.handle(communicator))
        && wrap.with([1, datatype, address(&mut own_type)]) == 0
        && abi.function(Ask::CommitType).with([address(&mut own_type)]) == 0
    {
        let message = Message {
            buffer,
            count,
            datatype: own_type,
            peer,
            tag,
            communicator,
        };
        let handle = abi.handle_at(Pointer(request), 0);
        Send {
            object,
            ..Send::new(handle, message)
        }
        .keep();
    }
    code
}

extern "C" fn start(request: usize) -> c_int {
    let abi = abi();
    let Some(mut send) = Send::take(abi.handle_at(Pointer(request), 0)) else {
        return library(CallId::Start).with([request]);
    };
    // Only the library can still use a communicator that has been freed.
    let code = if object_id(abi.handle(send.message.communicator)) == Some(send.object) {
        let transfer = Transfer::begin(send.message, Pointer(address(&mut 0u64)));
        transfer.map(|transfer| send.transfer = transfer).err()
    } else {
        Some(library(CallId::Start).with([request]))
    };
    send.handle = abi.handle_at(Pointer(request), 0);
    send.keep();
    code.unwrap_or(0)
}

extern "C" fn start_all(count: c_int, requests: usize) -> c_int {
    if count <= 0 {
        return library(CallId::Startall).with([count as usize, requests]);
    }
    (0..count as usize)
        .map(|index| start(abi().place_of_handle(Pointer(requests), index).0))
        .find(|&code| code != 0)
        .unwrap_or(0)
}

extern "C" fn cancel(request: usize) -> c_int {
    let abi = abi();
    let Some(mut send) = Send::take(abi.handle_at(Pointer(request), 0)) else {
        return library(CallId::Cancel).with([request]);
    };
    let cancel = |mut request: u64| library(CallId::Cancel).with([address(&mut request)]);
    let code = if send.stand_in != 0 {
        0
    } else if send.transfer.request == 0 || abi.cancels_sends {
        cancel(send.awaited())
    } else {
        // A rank that is alone learns the outcome at once. Otherwise a late success would lose a
        // message that the program has been told was sent.
        let code = if send.is_alone {
            cancel(send.transfer.request)
        } else {
            0
        };
        if !send.transfer.is_complete() {
            let (packed, nobody) = (abi.packed as usize, abi.null_process as usize);
            let stand_in = address(&mut send.stand_in);
            library(CallId::Isend).with([0, 0, packed, nobody, 0, abi.own as usize, stand_in]);
        }
        code
    };
    send.keep();
    code
}

extern "C" fn free_request(request: usize) -> c_int {
    let abi = abi();
    if let Some(mut send) = Send::take(abi.handle_at(Pointer(request), 0)) {
        if send.stand_in != 0 {
            library(CallId::Wait).with([address(&mut send.stand_in), abi.status_ignore]);
        }
        if send.transfer.request != 0 {
            send.transfer.abandon();
        }
        if !send.is_persistent() {
            abi.set_handle_at(Pointer(request), 0, abi.null_request);
            return 0;
        }
        (abi.function(Ask::FreeType)).with([address(&mut send.message.datatype)]);
    }
    library(CallId::Request_free).with([request])
}

extern "C" fn get_status(request: usize, flag: usize, status: usize) -> c_int {
    let send = Send::take(abi().handle(request)).inspect(|send| send.keep());
    let awaited = send.map_or(request, |send| send.awaited() as usize);
    library(CallId::Request_get_status).with([awaited, flag, status])
}

extern "C" fn complete_one<const ID: usize>(request: usize, b: usize, c: usize) -> c_int {
    complete(Pointer(request), 1, || {
        Spelling::at(ID).original().with([request, b, c])
    })
}

extern "C" fn complete_many<const ID: usize>(
    count: c_int,
    requests: usize,
    c: usize,
    d: usize,
    e: usize,
) -> c_int {
    complete(Pointer(requests), count.max(0) as usize, || {
        (Spelling::at(ID).original()).with([count as usize, requests, c, d, e])
    })
}

/// Runs a wait or a test, with each send's handle replaced for that time by what it stands for.
fn complete(requests: Pointer, count: usize, run: impl FnOnce() -> c_int) -> c_int {
    let (abi, mut taken) = (abi(), Array::<Send>::EMPTY);
    for position in 0..count {
        match Send::take(abi.handle_at(requests, position)) {
            Some(send) if send.transfer.request == 0 => send.keep(),
            Some(send) => match taken.push(Send { position, ..send }) {
                Some(()) => abi.set_handle_at(requests, position, send.awaited()),
                None => send.keep(),
            },
            None => {}
        }
    }
    let code = run();
    for mut send in taken.iter().copied() {
        if abi.is_null_request(abi.handle_at(requests, send.position)) {
            match send.stand_in {
                0 => send.transfer.copy.free(),
                _ => send.transfer.abandon(),
            }
            if !send.is_persistent() {
                continue;
            }
            (send.transfer, send.stand_in) = (Transfer::ZERO, 0);
        }
        abi.set_handle_at(requests, send.position, send.handle);
        send.keep();
    }
    code
}

/// The calls below wait for, or complain of, requests that are still held. The copies have to stay.
fn free_abandoned() {
    while let Some(mut transfer) = Transfer::next_abandoned() {
        library(CallId::Request_free).with([address(&mut transfer.request)]);
    }
}

extern "C" fn disconnect(communicator: usize) -> c_int {
    free_abandoned();
    library(CallId::Comm_disconnect).with([communicator])
}

extern "C" fn finalize() -> c_int {
    // UCX warns of a send whose receipt is still on its way.
    let start = sys::nanoseconds();
    while SENDS.with(|table| !table.abandoned.is_empty())
        && sys::nanoseconds().wrapping_sub(start) < LAST_WAIT
    {
        Transfer::test_abandoned();
    }
    free_abandoned();
    library(CallId::Finalize).with([])
}
