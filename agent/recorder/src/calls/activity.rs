//! From which places the rank's calls have come, and whether their results still change.
#![allow(unsafe_code)]

use core::ffi::c_int;

use whyhang_recorder_abi::calls::{CallForm, CallId, CallKind};
use whyhang_recorder_abi::layout::{
    ActivityTable, CallPlace, Operation, PATH_SITE, PLACES, RecordHeader, STAMP_INTERVAL,
    STAMPS_PER_LEVEL, Stamp,
};
use whyhang_recorder_abi::standard;
use whyhang_recorder_containers::{hash_index, hash_words};

use super::call::MpiCall;
use crate::library::AbiFamily;
use crate::python;
use crate::record::{self, is_data, with_state};
use crate::sites::with_path;
use crate::sys::Pointer;

const MAX_PROBES: usize = 4;
/// A wrapper that is called from two lines is one place. Its path is taken anew this often.
const PATH_INTERVAL: u64 = 128;
const MAX_RESULT_BYTES: u64 = 32;
/// A pickled scalar of NumPy's has about 120.
const MAX_PICKLE_BYTES: u64 = 256;
const CLOCK_MONOTONIC_COARSE: c_int = 6;

// SAFETY: it is made of plain numbers.
static mut TABLE: ActivityTable = unsafe { core::mem::zeroed() };

unsafe extern "C" {
    /// Unlike the system call, this takes a few nanoseconds.
    fn clock_gettime(clock: c_int, time: &mut [u64; 2]) -> c_int;
}

impl MpiCall<'_> {
    /// For a call that has returned `code`, unless it is a poll that found nothing.
    #[inline(always)]
    pub fn note_activity(&mut self, index: usize, call: &CallKind, code: c_int) {
        if !self.thread.is_first() {
            return;
        }
        let table = &raw mut TABLE;
        // SAFETY: only the thread with the first slot gets here, and nothing below calls MPI.
        let table = unsafe { &mut *table };
        let Operation { kind, site, .. } = self.thread.slot().operations[0];
        // This spares the commonest calls the test below.
        let has_only_requests = matches!(
            call,
            CallKind::Send(_, CallForm::Immediate)
                | CallKind::Receive(CallForm::Immediate)
                | CallKind::Complete { .. }
        );
        let is_path = !has_only_requests && kind != Operation::NONE && site & PATH_SITE != 0;
        let depth = &raw const *self.arguments as u64;
        let key = match is_path {
            true => site,
            false => self.arguments.return_address() ^ depth << 12,
        };
        table.calls += 1;
        let now = table.calls;
        if now.is_multiple_of(STAMP_INTERVAL) {
            stamp(table);
        }
        let home = hash_index(key, PLACES) % PLACES;
        let place = match table.places[home].key == key {
            true => &mut table.places[home],
            false => find_or_replace(&mut table.places, home, key),
        };
        if place.count.is_multiple_of(PATH_INTERVAL) {
            place.site = if is_path {
                site
            } else {
                self.aside().path_site()
            };
            place.calls.note(now);
        }
        place.count += 1;
        place.calls.note_again(now);
        let buffer = match index {
            _ if index == CallId::Allreduce as usize => 1,
            _ if index == CallId::Bcast as usize => 0,
            _ => return,
        };
        // The data of a derived type need not lie at the buffer's address.
        if code == 0
            && is_predefined(self.abi.family, self.handle(buffer + 2))
            && let Some(result) = self.digest_of(self.arguments.pointer(buffer))
            && core::mem::replace(&mut place.result, result) != result
        {
            place.changes.note(now);
        }
    }

    #[cold]
    fn path_site(&self) -> u64 {
        let site = with_path(&self.thread, self.arguments, |state, path| {
            state.paths.site(path)
        });
        site.unwrap_or(0)
    }

    /// Of a small result that is known not to lie on a GPU.
    #[inline(always)]
    fn digest_of(&mut self, buffer: Pointer) -> Option<u64> {
        let bytes = self.thread.slot().operations[0].bytes;
        (1..=MAX_PICKLE_BYTES).contains(&bytes).then_some(())?;
        let end = buffer.0.checked_add(bytes as usize)?;
        let (stack, here) = (self.thread.stack(), &raw const *self.arguments as usize);
        let is_on_stack = stack.contains(&here) && here < buffer.0 && end <= stack.end;
        let is_number = bytes <= MAX_RESULT_BYTES && (is_on_stack || is_data(buffer.0, end));
        (is_number || (python::is_running() && self.aside().is_pickle())).then_some(())?;
        if bytes == 8 {
            return Some(hash_words([buffer.read()]));
        }
        let words = (0..bytes as usize / 8).map(|at| buffer.add(8 * at).read::<u64>());
        let rest = (bytes as usize & !7..bytes as usize).map(|at| buffer.add(at).read::<u8>());
        let rest = rest.fold(0, |all, byte| all << 8 | u64::from(byte));
        Some(hash_words(words.chain([rest])))
    }

    /// Whether the call is on a duplicate that mpi4py has made for reducing Python's objects.
    #[inline(never)]
    fn is_pickle(&mut self) -> bool {
        let operation = self.thread.slot().operations[0];
        with_state(|state| Some(state.object_of(&operation)?.full_history.original != 0))
            == Some(true)
    }
}

/// MPICH marks such a datatype in its handle. Open MPI's are variables, which the loader may have
/// copied into the program. Those of the standard ABI are small numbers.
#[inline(always)]
fn is_predefined(family: AbiFamily, datatype: u64) -> bool {
    let (addresses, address) = (record::addresses(), datatype as usize);
    match family {
        AbiFamily::OpenMpi => {
            addresses.mpi_library.contains(&address) || addresses.program.contains(&address)
        }
        AbiFamily::Standard => datatype < standard::FIRST_OBJECT,
        AbiFamily::Mpich => datatype >> 30 == 1,
    }
}

#[cold]
#[inline(never)]
fn find_or_replace(places: &mut [CallPlace; PLACES], home: usize, key: u64) -> &mut CallPlace {
    let indexes = (home..home + MAX_PROBES).map(|index| index % PLACES);
    let best = indexes.min_by_key(|&index| (places[index].key != key, places[index].calls.last));
    let place = &mut places[best.unwrap_or(home) % PLACES];
    if place.key != key {
        (place.key, place.count, place.result) = (key, 0, 0);
        (place.calls, place.changes) = Default::default();
    }
    place
}

#[cold]
fn stamp(table: &mut ActivityTable) {
    let (mut time, call) = ([0; 2], table.calls);
    // SAFETY: `time` is a `timespec`, and no other thread writes this field of the header.
    unsafe {
        clock_gettime(CLOCK_MONOTONIC_COARSE, &mut time);
        (*(record::address() as *mut RecordHeader)).activity.address = &raw const *table as u64;
    }
    let nanoseconds = time[0].wrapping_mul(1_000_000_000).wrapping_add(time[1]);
    let mut number = call / STAMP_INTERVAL;
    for level in &mut table.stamps {
        level[number as usize % STAMPS_PER_LEVEL] = Stamp { call, nanoseconds };
        if !number.is_multiple_of(8) {
            break;
        }
        number /= 8;
    }
}
