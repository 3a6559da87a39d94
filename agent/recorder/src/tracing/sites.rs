//! The ids of call sites. Each is defined when it is first used, after the modules of its frames.

use whyhang_recorder_abi::calls::{CALL_COUNT, CALLS};
use whyhang_recorder_abi::layout::MAX_PATH_FRAMES;
use whyhang_recorder_containers::{Array, hash_words};
use whyhang_trace::{Event, Frame, List, SiteId};

use super::process::MAX_PATH_BYTES;
use super::with_tracer;
use crate::library::local_calls::{LOCAL_CALL_COUNT, LOCAL_CALLS};
use crate::record::{PathId, ThreadSlot, with_state};
use crate::sites::with_path;
use crate::sys::{Arguments, LoadedModule, ModuleName};
use crate::{python, sys};

const MAX_SITES: usize = 1 << 17;
const CALL_BITS: u32 = 10;
const _: () = assert!(CALL_COUNT + LOCAL_CALL_COUNT <= 1 << CALL_BITS);

/// `call` is an index in the table of calls, which the local calls follow. None once the trace has
/// ended.
#[inline(never)]
pub fn site_of(thread: &ThreadSlot, arguments: &Arguments, call: usize) -> Option<SiteId> {
    let path = with_path(thread, arguments, |_, path| path).unwrap_or(PathId::EMPTY);
    let place = match path {
        PathId::EMPTY => arguments.return_address(),
        _ => path.0.into(),
    };
    let key = place << CALL_BITS | call as u64;
    with_tracer(|tracer| Some(tracer.sites.get(key)))?
        .or_else(|| define(key, call, path, arguments.return_address()))
}

#[cold]
fn define(key: u64, call: usize, path: PathId, return_address: u64) -> Option<SiteId> {
    let (mut words, mut count) = ([return_address; 2 * MAX_PATH_FRAMES], 0);
    let digest = with_state(|state| {
        for (word, frame) in words.iter_mut().zip(state.paths.frames(path)) {
            (*word, count) = (frame, count + 1);
        }
        Some(state.paths.digest(path))
    });
    let mut frames = [native_frame(0, 0); 2 * MAX_PATH_FRAMES];
    let frames = frames.get_mut(..count.max(1))?;
    for (frame, &word) in frames.iter_mut().zip(&words) {
        *frame = match python::described_line(word) {
            Some((line, function, file)) => Frame::Python {
                function,
                file,
                line,
            },
            None => native_frame(module_id(word as usize).unwrap_or(0), word),
        };
    }
    let local = || Some(LOCAL_CALLS.get(call - CALL_COUNT)?.0);
    let short = CALLS.get(call).map(|call| call.0).or_else(local)?;
    let mut name = Array::EMPTY;
    let is_named = name.extend(b"MPI_").and(name.extend(short.as_bytes()));
    with_tracer(|tracer| {
        if let Some(known) = tracer.sites.get(key) {
            return Some(known);
        }
        let id = Some(tracer.sites.len() + 1).filter(|&id| id <= MAX_SITES)? as SiteId;
        tracer.sites.insert(key, id).and(is_named)?;
        tracer.write_rare(Event::Site {
            id,
            call: str::from_utf8(&name).ok()?,
            digest: digest?,
            frames: List::of(frames),
        });
        Some(id)
    })
}

fn native_frame(module: u32, address: u64) -> Frame<'static> {
    Frame::Native { module, address }
}

fn module_id(address: usize) -> Option<u32> {
    let mut id = None;
    sys::find_module(|name, loaded| {
        let is_it = loaded.contains(address);
        if is_it {
            id = define_module(name, loaded);
        }
        is_it
    });
    id
}

fn define_module(name: ModuleName, loaded: &LoadedModule) -> Option<u32> {
    let (span, bias) = (loaded.span(), loaded.bias as u64);
    let key = hash_words(name.path().iter().map(|&byte| byte.into()).chain([bias]));
    with_tracer(|tracer| {
        if let Some(known) = tracer.modules.get(key) {
            return Some(known);
        }
        let id = tracer.modules.len() as u32 + 1;
        tracer.modules.insert(key, id)?;
        let mut program = Array::zeros(MAX_PATH_BYTES)?;
        tracer.write_rare(Event::Module {
            id,
            path: match name.is_program() {
                true => sys::read_link(c"/proc/self/exe", &mut program),
                false => name.path(),
            },
            build_id: loaded.build_id().unwrap_or_default(),
            bias,
            start: span.start as u64,
            end: span.end as u64,
        });
        Some(id)
    })
}
