//! The calls into amd-dbgapi. Its handles are plain numbers that it checks.
#![allow(unsafe_code)]

mod execution;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::error::Error;
use std::ffi::{CStr, c_char, c_void};
use std::mem::ManuallyDrop;
use std::path::Path;
use std::ptr::null_mut;

use libloading::os::unix::{Library as Loaded, RTLD_LAZY, RTLD_LOCAL};
use nix::libc;
use whyhang_model::gap::AmdError;

pub use self::execution::BreakpointBytes;
use super::callbacks::{CALLBACKS, Callbacks, Debuggee};
use super::numbers::HandleNumbers;
use super::queries::{HandleKind, Query, Text};

/// Its soname stayed the same when the callbacks changed.
pub const OLDEST_MINOR_VERSION: u32 = 77;
const LOG_WARNINGS: u32 = 2;
const NO_LANE: u32 = u32::MAX;

#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Status(pub i32);

impl Status {
    pub const SUCCESS: Self = Self(0);
    pub const FATAL: Self = Self(-2);
    pub const NOT_AVAILABLE: Self = Self(-4);
    const ALREADY_INITIALIZED: Self = Self(-8);
    pub const RESTRICTION: Self = Self(-10);
    pub const NO_SUCH_WAVE: Self = Self(-21);
    pub const MEMORY_ACCESS: Self = Self(-37);
}

pub type DbgapiResult<T> = Result<T, Status>;

/// Types for which any bytes are a value.
pub trait Plain: Default {}
impl Plain for u16 {}
impl Plain for u32 {}
impl Plain for u64 {}
impl<T: Plain> Plain for [T; 3] {}

type GetInfo = unsafe extern "C" fn(u64, u32, usize, *mut c_void) -> Status;
type List = unsafe extern "C" fn(u64, &mut usize, &mut *mut u64, *mut u32) -> Status;
type FromDwarf = extern "C" fn(u64, u64, &mut u64) -> Status;

macro_rules! functions {
    ($($name:ident: $type:ty,)*) => {
        struct Functions {
            $($name: $type,)*
        }

        impl Functions {
            fn find(library: &Loaded) -> Result<Self, libloading::Error> {
                // SAFETY: the types are those of the header, and the library is never unloaded.
                unsafe {
                    Ok(Self {
                        $($name: *library.get(concat!("amd_dbgapi_", stringify!($name)))?,)*
                    })
                }
            }
        }
    };
}

functions! {
    initialize: extern "C" fn(&'static Callbacks) -> Status,
    set_log_level: extern "C" fn(u32),
    process_attach: extern "C" fn(&'static Debuggee, &mut u64) -> Status,
    process_detach: extern "C" fn(u64) -> Status,
    process_set_progress: extern "C" fn(u64, u32) -> Status,
    process_set_wave_creation: extern "C" fn(u64, u32) -> Status,
    process_next_pending_event: extern "C" fn(u64, &mut u64, &mut u32) -> Status,
    event_processed: extern "C" fn(u64) -> Status,
    wave_stop: extern "C" fn(u64) -> Status,
    wave_resume: extern "C" fn(u64, u32, u32) -> Status,
    get_architecture: extern "C" fn(u32, &mut u64) -> Status,
    report_breakpoint_hit: extern "C" fn(u64, usize, &mut u32) -> Status,
    displaced_stepping_start: unsafe extern "C" fn(u64, *const u8, &mut u64) -> Status,
    displaced_stepping_complete: extern "C" fn(u64, u64) -> Status,
    classify_instruction: unsafe extern "C" fn(u64, u64, &mut u64, *const u8, &mut u32, *mut u32, *mut c_void) -> Status,
    write_register: unsafe extern "C" fn(u64, u64, u64, u64, *const u8) -> Status,
    queue_packet_list: unsafe extern "C" fn(u64, &mut u64, &mut u64, &mut u64, *mut c_void) -> Status,
    dwarf_register_to_register: FromDwarf,
    dwarf_address_space_to_address_space: FromDwarf,
    read_register: unsafe extern "C" fn(u64, u64, u64, u64, *mut u8) -> Status,
    read_memory: unsafe extern "C" fn(u64, u64, u32, u64, u64, &mut u64, *mut u8) -> Status,
    agent_get_info: GetInfo,
    architecture_get_info: GetInfo,
    code_object_get_info: GetInfo,
    dispatch_get_info: GetInfo,
    event_get_info: GetInfo,
    process_get_info: GetInfo,
    queue_get_info: GetInfo,
    wave_get_info: GetInfo,
    process_agent_list: List,
    process_code_object_list: List,
    process_dispatch_list: List,
    process_queue_list: List,
    process_wave_list: List,
}

/// The library, and one process that it is attached to.
pub struct Library {
    functions: Functions,
    process: Cell<u64>,
    numbers: RefCell<HashMap<HandleKind, HandleNumbers>>,
    /// After a fatal error it is not called again: it might write half-changed waves back.
    is_broken: Cell<bool>,
}

impl Library {
    pub fn load(path: &Path) -> Result<Self, AmdError> {
        let unloadable = |error: libloading::Error| {
            AmdError::Unloadable(
                error
                    .source()
                    .map_or(error.to_string(), |cause| cause.to_string()),
            )
        };
        // SAFETY: its code runs with the rights of the user who chose it.
        let library = unsafe { Loaded::open(Some(path), RTLD_LAZY | RTLD_LOCAL) };
        let library = ManuallyDrop::new(library.map_err(unloadable)?);
        type GetVersion = extern "C" fn(&mut u32, &mut u32, &mut u32);
        // SAFETY: this call is the same in all versions.
        let get_version = unsafe { library.get::<GetVersion>("amd_dbgapi_get_version") };
        let (mut major, mut minor, mut patch) = (0, 0, 0);
        get_version.map_err(unloadable)?(&mut major, &mut minor, &mut patch);
        if major != 0 || minor < OLDEST_MINOR_VERSION {
            let version = format!("{major}.{minor}.{patch}");
            let path = path.display().to_string();
            return Err(AmdError::WrongVersion { path, version });
        }
        Ok(Self {
            functions: Functions::find(&library).map_err(unloadable)?,
            process: Cell::new(0),
            numbers: RefCell::default(),
            is_broken: Cell::new(false),
        })
    }

    fn call(&self, call: impl FnOnce(&Functions, u64) -> Status) -> DbgapiResult<()> {
        self.check()?;
        let status = call(&self.functions, self.process.get());
        self.is_broken.set(status == Status::FATAL);
        if status == Status::SUCCESS {
            Ok(())
        } else {
            Err(status)
        }
    }

    pub fn check(&self) -> DbgapiResult<()> {
        if self.is_broken.get() {
            Err(Status::FATAL)
        } else {
            Ok(())
        }
    }

    pub fn attach(&self, debuggee: &'static Debuggee) -> DbgapiResult<()> {
        self.call(|f, _| match (f.initialize)(&CALLBACKS) {
            Status::ALREADY_INITIALIZED => Status::SUCCESS,
            status => status,
        })?;
        (self.functions.set_log_level)(LOG_WARNINGS);
        let mut process = 0;
        self.call(|f, _| (f.process_attach)(debuggee, &mut process))?;
        self.process.set(process);
        Ok(())
    }

    /// Resumes the waves that we stopped, and the queues.
    pub fn detach(&self) -> DbgapiResult<()> {
        self.call(|f, process| (f.process_detach)(process))
    }

    /// An event and its kind.
    pub fn next_event(&self) -> DbgapiResult<Option<(u64, u32)>> {
        let (mut event, mut kind) = (0, 0);
        self.call(|f, process| (f.process_next_pending_event)(process, &mut event, &mut kind))?;
        Ok((kind != 0).then_some((event, kind)))
    }

    pub fn finish_event(&self, event: u64) -> DbgapiResult<()> {
        self.call(|f, _| (f.event_processed)(event))
    }

    /// In ascending order.
    pub fn list(&self, kind: HandleKind) -> DbgapiResult<Vec<u64>> {
        let list = match kind {
            HandleKind::Agent => self.functions.process_agent_list,
            HandleKind::CodeObject => self.functions.process_code_object_list,
            HandleKind::Dispatch => self.functions.process_dispatch_list,
            HandleKind::Queue => self.functions.process_queue_list,
            HandleKind::Wave => self.functions.process_wave_list,
            HandleKind::Architecture | HandleKind::Event | HandleKind::Process => {
                return Err(Status::NOT_AVAILABLE);
            }
        };
        let (mut count, mut handles) = (0, null_mut());
        // SAFETY: the last argument may be null.
        self.call(|_, process| unsafe { list(process, &mut count, &mut handles, null_mut()) })?;
        // SAFETY: the library gave so many handles, in a block from `malloc` that is now ours.
        let mut all = unsafe {
            let all = Vec::from_iter((0..count).map(|index| handles.add(index).read()));
            libc::free(handles.cast());
            all
        };
        all.sort_unstable();
        (self.numbers.borrow_mut().entry(kind).or_default()).renew(&all);
        Ok(all)
    }

    /// What users call a handle.
    pub fn number(&self, kind: HandleKind, handle: u64) -> u64 {
        (self.numbers.borrow_mut().entry(kind).or_default()).of(handle)
    }

    pub fn get<T: Plain>(&self, handle: u64, query: Query<T>) -> DbgapiResult<T> {
        self.fetch(handle, query.parts())
    }

    pub fn text(&self, handle: u64, query: Query<Text>) -> DbgapiResult<String> {
        let string = self.fetch::<u64>(handle, query.parts())? as *mut c_char;
        // SAFETY: these queries give a C string from `malloc`, which is now ours.
        unsafe {
            let text = CStr::from_ptr(string).to_string_lossy().into_owned();
            libc::free(string.cast());
            Ok(text)
        }
    }

    fn fetch<T: Plain>(&self, handle: u64, (kind, number): (HandleKind, u32)) -> DbgapiResult<T> {
        let get = match kind {
            HandleKind::Agent => self.functions.agent_get_info,
            HandleKind::Architecture => self.functions.architecture_get_info,
            HandleKind::CodeObject => self.functions.code_object_get_info,
            HandleKind::Dispatch => self.functions.dispatch_get_info,
            HandleKind::Event => self.functions.event_get_info,
            HandleKind::Process => self.functions.process_get_info,
            HandleKind::Queue => self.functions.queue_get_info,
            HandleKind::Wave => self.functions.wave_get_info,
        };
        let mut value = T::default();
        // SAFETY: the library refuses a size that is not that of its answer.
        self.call(|_, _| unsafe { get(handle, number, size_of::<T>(), (&raw mut value).cast()) })?;
        Ok(value)
    }

    /// The numbers of the next packet to be read and written.
    pub fn packets(&self, queue: u64) -> DbgapiResult<(u64, u64)> {
        let (mut read, mut write, mut size) = (0, 0, 0);
        // SAFETY: null asks for no copy of the packets.
        self.call(|f, _| unsafe {
            (f.queue_packet_list)(queue, &mut read, &mut write, &mut size, null_mut())
        })?;
        Ok((read, write))
    }

    pub fn read_register(
        &self,
        wave: u64,
        architecture: u64,
        number: u64,
        offset: u64,
        buffer: &mut [u8],
    ) -> DbgapiResult<()> {
        let (mut register, size) = (0, buffer.len() as u64);
        // The library's own check of the range can overflow.
        offset.checked_add(size).ok_or(Status::NOT_AVAILABLE)?;
        self.call(|f, _| (f.dwarf_register_to_register)(architecture, number, &mut register))?;
        // SAFETY: it writes `size` bytes.
        self.call(|f, _| unsafe {
            (f.read_register)(wave, register, offset, size, buffer.as_mut_ptr())
        })
    }

    /// Says how many bytes were read.
    pub fn read_memory(
        &self,
        wave: u64,
        architecture: u64,
        number: u64,
        address: u64,
        buffer: &mut [u8],
    ) -> DbgapiResult<usize> {
        let (mut space, mut size) = (0, buffer.len() as u64);
        self.call(|f, _| {
            (f.dwarf_address_space_to_address_space)(architecture, number, &mut space)
        })?;
        // SAFETY: it writes at most `size` bytes.
        self.call(|f, process| unsafe {
            (f.read_memory)(
                process,
                wave,
                NO_LANE,
                space,
                address,
                &mut size,
                buffer.as_mut_ptr(),
            )
        })?;
        Ok(size as usize)
    }
}

/// An ignored signal is inherited, and the library may have set a handler.
pub fn die_of_alarm() {
    // SAFETY: the default action runs no code of ours.
    unsafe { libc::signal(libc::SIGALRM, libc::SIG_DFL) };
}

/// The library's destructors would write to the rank after a fatal error, so none may run.
pub fn exit() -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(0) }
}
