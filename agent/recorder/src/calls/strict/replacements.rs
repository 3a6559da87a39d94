//! The functions that the dispatcher calls in place of the library's.

use core::ffi::c_int;

use whyhang_recorder_abi::calls::CallId;
use whyhang_recorder_containers::{Array, Zeroable};

use super::helpers::{abi, address, library, object_id};
use super::sends::StrictSend;
use super::synchronous::{SendArguments, SynchronousSend, await_abandoned, free_abandoned};
use crate::library::{MpiSymbol, Query, world};
use crate::sys::{Function, Pointer};

/// In nanoseconds. It is well under the time that a proof takes.
const FINALIZE_TIMEOUT: u64 = 300_000_000;

pub fn begin() {
    let replace =
        |id, function: *const ()| MpiSymbol::set_next(id, Function::at(function as usize));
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
    replace(CallId::Session_finalize, finalize_session as _);
    replace(CallId::Comm_disconnect, disconnect as _);
    replace(CallId::Cancel, cancel as _);
    replace(CallId::Request_free, free_request as _);
}

/// `MPI_Isend`, or `MPI_Send_init`.
pub extern "C" fn nonblocking_send<const IS_PERSISTENT: bool>(
    buffer: usize,
    count: usize,
    datatype: usize,
    peer: usize,
    tag: usize,
    communicator: usize,
    request: usize,
) -> c_int {
    let message = SendArguments {
        buffer,
        count,
        datatype,
        peer,
        tag,
        communicator,
    };
    match IS_PERSISTENT {
        false => isend(message, request),
        true => send_init(message, request),
    }
}

fn isend(message: SendArguments, request: usize) -> c_int {
    match SynchronousSend::begin(message, Pointer(request)) {
        Err(code) => return code,
        Ok(transfer) if abi().is_finished_request(transfer.request) => transfer.copy.free(),
        Ok(transfer) => StrictSend {
            transfer,
            ..StrictSend::new(transfer.request, message)
        }
        .keep(),
    }
    0
}

fn send_init(message: SendArguments, request: usize) -> c_int {
    let SendArguments {
        buffer,
        count,
        datatype,
        peer,
        tag,
        communicator,
    } = message;
    let (abi, mut own_type) = (abi(), 0usize);
    let words = [buffer, count, datatype, peer, tag, communicator, request];
    let code = library(CallId::Send_init).call(words);
    // The program may free its datatype. Unlike a duplicate, this calls none of its callbacks.
    let wrap = abi.function(Query::ContiguousType);
    if code == 0
        && let Some(object) = object_id(abi.handle(communicator))
        && wrap.call([1, datatype, address(&mut own_type)]) == 0
        && abi
            .function(Query::CommitType)
            .call([address(&mut own_type)])
            == 0
    {
        let message = SendArguments {
            datatype: own_type,
            ..message
        };
        let handle = abi.handle_at(Pointer(request), 0);
        StrictSend {
            object,
            ..StrictSend::new(handle, message)
        }
        .keep();
    }
    code
}

extern "C" fn start(request: usize) -> c_int {
    let abi = abi();
    let Some(mut send) = StrictSend::take(abi.handle_at(Pointer(request), 0)) else {
        return library(CallId::Start).call([request]);
    };
    // Only the library can still use a communicator that has been freed.
    let code = if object_id(abi.handle(send.message.communicator)) == Some(send.object) {
        let transfer = SynchronousSend::begin(send.message, Pointer(address(&mut 0u64)));
        transfer.map(|transfer| send.transfer = transfer).err()
    } else {
        Some(library(CallId::Start).call([request]))
    };
    send.handle = abi.handle_at(Pointer(request), 0);
    send.keep();
    code.unwrap_or(0)
}

extern "C" fn start_all(count: c_int, requests: usize) -> c_int {
    if count <= 0 {
        return library(CallId::Startall).call([count as usize, requests]);
    }
    (0..count as usize)
        .map(|index| start(abi().place_of_handle(Pointer(requests), index).0))
        .find(|&code| code != 0)
        .unwrap_or(0)
}

extern "C" fn cancel(request: usize) -> c_int {
    let abi = abi();
    let Some(mut send) = StrictSend::take(abi.handle_at(Pointer(request), 0)) else {
        return library(CallId::Cancel).call([request]);
    };
    let cancel = |mut request: u64| library(CallId::Cancel).call([address(&mut request)]);
    let code = if send.placeholder != 0 {
        0
    } else if send.transfer.request == 0 || abi.cancels_sends {
        cancel(send.awaited())
    } else {
        // A rank that is alone learns the outcome at once. Otherwise a late success would lose a
        // message that the program has been told was sent.
        let code = if send.is_single_rank {
            cancel(send.transfer.request)
        } else {
            0
        };
        // A program that has only sessions has no `MPI_COMM_SELF`.
        let own = Some(abi.handle(send.message.communicator));
        let usable = (world::has_world().then_some(abi.own))
            .or_else(|| own.filter(|&it| object_id(it).is_some()));
        if let Some(communicator) = usable.filter(|_| !send.transfer.is_complete()) {
            let (packed, nobody) = (abi.packed as usize, abi.null_process as usize);
            let placeholder = address(&mut send.placeholder);
            library(CallId::Isend).call([
                0,
                0,
                packed,
                nobody,
                0,
                communicator as usize,
                placeholder,
            ]);
        }
        code
    };
    send.keep();
    code
}

extern "C" fn free_request(request: usize) -> c_int {
    let abi = abi();
    if let Some(mut send) = StrictSend::take(abi.handle_at(Pointer(request), 0)) {
        if send.placeholder != 0 {
            library(CallId::Wait).call([address(&mut send.placeholder), abi.status_ignore]);
        }
        if send.transfer.request != 0 {
            send.transfer.abandon();
        }
        if !send.is_persistent() {
            abi.set_handle_at(Pointer(request), 0, abi.null_request);
            return 0;
        }
        (abi.function(Query::FreeType)).call([address(&mut send.message.datatype)]);
    }
    library(CallId::Request_free).call([request])
}

extern "C" fn get_status(request: usize, flag: usize, status: usize) -> c_int {
    let send = StrictSend::take(abi().handle(request)).inspect(|send| send.keep());
    let awaited = send.map_or(request, |send| send.awaited() as usize);
    library(CallId::Request_get_status).call([awaited, flag, status])
}

extern "C" fn complete_one<const ID: usize>(request: usize, b: usize, c: usize) -> c_int {
    complete(Pointer(request), 1, || {
        MpiSymbol::profiling_at(ID).original().call([request, b, c])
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
        (MpiSymbol::profiling_at(ID).original()).call([count as usize, requests, c, d, e])
    })
}

/// Runs a wait or a test, with each send's handle replaced for that time by what it stands for.
fn complete(requests: Pointer, count: usize, run: impl FnOnce() -> c_int) -> c_int {
    let (abi, mut taken) = (abi(), Array::<StrictSend>::EMPTY);
    for position in 0..count {
        match StrictSend::take(abi.handle_at(requests, position)) {
            Some(send) if send.transfer.request == 0 => send.keep(),
            Some(send) => match taken.push(StrictSend { position, ..send }) {
                Some(()) => abi.set_handle_at(requests, position, send.awaited()),
                None => send.keep(),
            },
            None => {}
        }
    }
    let code = run();
    for mut send in taken.iter().copied() {
        if abi.is_null_request(abi.handle_at(requests, send.position)) {
            match send.placeholder {
                0 => send.transfer.copy.free(),
                _ => send.transfer.abandon(),
            }
            if !send.is_persistent() {
                continue;
            }
            (send.transfer, send.placeholder) = (SynchronousSend::ZERO, 0);
        }
        abi.set_handle_at(requests, send.position, send.handle);
        send.keep();
    }
    code
}

extern "C" fn disconnect(communicator: usize) -> c_int {
    free_abandoned();
    library(CallId::Comm_disconnect).call([communicator])
}

extern "C" fn finalize() -> c_int {
    end_abandoned();
    library(CallId::Finalize).call([])
}

extern "C" fn finalize_session(session: usize) -> c_int {
    end_abandoned();
    library(CallId::Session_finalize).call([session])
}

fn end_abandoned() {
    // UCX warns of a send whose receipt is still on its way.
    await_abandoned(FINALIZE_TIMEOUT);
    free_abandoned();
}
