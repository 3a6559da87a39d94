//! The MPI Forum's message queue dumping interface, behind safe calls.
//!
//! Nothing here can make a library behave. It runs in a process that holds nothing of worth, and
//! the agent treats what comes out as untrusted.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_long, c_void};
use std::path::Path;
use std::ptr;

use whyhang_model::gap::{QueueLibraryProblem, QueueReason};
use whyhang_model::{MAX_RANKS, Queue};

use super::callbacks::{
    BASIC, BasicCallbacks, CallbackState, IMAGE, ImageCallbacks, PROCESS, ProcessCallbacks,
};
use super::target::TargetRank;
use crate::rank_queues::MAX_COMMUNICATORS;
use crate::rank_queues::MAX_ENTRIES;

const COMPATIBILITY: c_int = 2;
pub const OK: c_int = 0;
const NO_INFORMATION: c_int = 1;
const END_OF_LIST: c_int = 2;

#[repr(C)]
pub struct MqsCommunicator {
    pub unique_id: u64,
    pub local_rank: c_long,
    pub size: c_long,
    name: [u8; 64],
}

#[repr(C)]
pub struct MqsOperation {
    status: c_int,
    pub desired_local_rank: c_long,
    pub desired_global_rank: c_long,
    pub tag_wild: c_int,
    pub desired_tag: c_long,
    pub desired_length: c_long,
    system_buffer: c_int,
    buffer: u64,
    pub actual_local_rank: c_long,
    pub actual_global_rank: c_long,
    pub actual_tag: c_long,
    pub actual_length: c_long,
    extra_text: [[u8; 64]; 5],
}

impl MqsCommunicator {
    pub fn name(&self) -> String {
        up_to_nul(&self.name).into_owned()
    }
}

impl MqsOperation {
    pub fn is_matched(&self) -> bool {
        self.status == 1
    }

    pub fn is_complete(&self) -> bool {
        self.status == 2
    }

    pub fn remark(&self) -> std::borrow::Cow<'_, str> {
        up_to_nul(&self.extra_text[0])
    }
}

fn up_to_nul(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(&bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())])
}

/// The library gets this one pointer as both its image and its process.
pub type Handle = *const c_void;
type Plain = unsafe extern "C" fn(Handle) -> c_int;
type With<T> = unsafe extern "C" fn(Handle, T) -> c_int;
type Destroy = unsafe extern "C" fn(*mut c_void);

pub struct MqsLibrary {
    pub version: String,
    error_string: unsafe extern "C" fn(c_int) -> *const c_char,
    setup_image: With<*const ImageCallbacks>,
    image_has_queues: With<*mut *const c_char>,
    setup_process: With<*const ProcessCallbacks>,
    process_has_queues: With<*mut *const c_char>,
    update_communicator_list: Plain,
    setup_communicator_iterator: Plain,
    get_communicator: With<*mut MqsCommunicator>,
    next_communicator: Plain,
    setup_operation_iterator: With<c_int>,
    next_operation: With<*mut MqsOperation>,
    /// MPICH lacks it.
    get_comm_group: Option<With<*mut c_int>>,
    destroy_process_info: Option<Destroy>,
    destroy_image_info: Option<Destroy>,
}

impl MqsLibrary {
    pub fn load(path: &Path) -> Result<Self, QueueReason> {
        let unusable = |problem| QueueReason::LibraryUnusable {
            path: path.display().to_string(),
            problem,
        };
        // SAFETY: running a foreign library's initialisers is what this process is for.
        let loaded = unsafe { libloading::Library::new(path) }.map_err(|error| {
            let cause = std::error::Error::source(&error).map(ToString::to_string);
            unusable(QueueLibraryProblem::DoesNotLoad(
                cause.unwrap_or(error.to_string()),
            ))
        })?;
        // Never unloaded, so that its functions stay valid.
        let loaded = &*Box::leak(Box::new(loaded));
        macro_rules! get {
            ($name:literal) => {
                // SAFETY: the interface fixes each function's type, as its field here has it.
                unsafe { loaded.get($name) }
                    .map(|symbol| *symbol)
                    .map_err(|_| unusable(QueueLibraryProblem::MissingFunction($name.into())))
            };
        }
        let compatibility: extern "C" fn() -> c_int = get!("mqs_version_compatibility")?;
        let address_width: extern "C" fn() -> c_int = get!("mqs_dll_taddr_width")?;
        match (compatibility(), address_width()) {
            (COMPATIBILITY, 8) => {}
            (COMPATIBILITY, bytes) => {
                return Err(unusable(QueueLibraryProblem::AddressWidth { bytes }));
            }
            (found, _) => {
                return Err(unusable(QueueLibraryProblem::InterfaceVersion {
                    found,
                    expected: COMPATIBILITY,
                }));
            }
        }
        let setup: extern "C" fn(&'static BasicCallbacks) = get!("mqs_setup_basic_callbacks")?;
        let version: extern "C" fn() -> *const c_char = get!("mqs_version_string")?;
        setup(&BASIC);
        Ok(Self {
            version: text(version()),
            error_string: get!("mqs_dll_error_string")?,
            setup_image: get!("mqs_setup_image")?,
            image_has_queues: get!("mqs_image_has_queues")?,
            setup_process: get!("mqs_setup_process")?,
            process_has_queues: get!("mqs_process_has_queues")?,
            update_communicator_list: get!("mqs_update_communicator_list")?,
            setup_communicator_iterator: get!("mqs_setup_communicator_iterator")?,
            get_communicator: get!("mqs_get_communicator")?,
            next_communicator: get!("mqs_next_communicator")?,
            setup_operation_iterator: get!("mqs_setup_operation_iterator")?,
            next_operation: get!("mqs_next_operation")?,
            get_comm_group: get!("mqs_get_comm_group").ok(),
            destroy_process_info: get!("mqs_destroy_process_info").ok(),
            destroy_image_info: get!("mqs_destroy_image_info").ok(),
        })
    }
}

/// One library at work on one rank.
pub struct MqsSession<'a> {
    library: &'a MqsLibrary,
    state: Box<CallbackState<'a>>,
    entries: Cell<usize>,
}

impl<'a> MqsSession<'a> {
    pub fn start(library: &'a MqsLibrary, target: &'a TargetRank<'a>) -> Result<Self, QueueReason> {
        let session = Self {
            library,
            state: Box::new(CallbackState::new(target)),
            entries: Cell::new(0),
        };
        let mut message = ptr::null();
        let set_up = session.call(library.setup_image, &raw const IMAGE);
        session.check(set_up, message)?;
        let has_queues = session.call(library.image_has_queues, &raw mut message);
        // A library that misses a type or a field goes on to report empty queues.
        if let Some(missing) = session.state.missing.take() {
            return Err(missing);
        }
        session.check(has_queues, message)?;
        session.check(
            session.call(library.setup_process, &raw const PROCESS),
            ptr::null(),
        )?;
        message = ptr::null();
        let has_queues = session.call(library.process_has_queues, &raw mut message);
        session.check(has_queues, message)?;
        session.check(session.plain(library.update_communicator_list), ptr::null())?;
        Ok(session)
    }

    /// While `visit` runs, `group` and `operations` speak of its communicator.
    pub fn communicators(
        &self,
        mut visit: impl FnMut(&MqsCommunicator) -> Result<(), QueueReason>,
    ) -> Result<(), QueueReason> {
        let mut code = self.plain(self.library.setup_communicator_iterator);
        for _ in 0..=MAX_COMMUNICATORS {
            if code == END_OF_LIST {
                return self.state.missing.take().map_or(Ok(()), Err);
            }
            self.check(code, ptr::null())?;
            // SAFETY: all zeros is a valid value of this plain C structure.
            let mut communicator: MqsCommunicator = unsafe { std::mem::zeroed() };
            code = self.call(self.library.get_communicator, &raw mut communicator);
            if code == OK {
                visit(&communicator)?;
                code = self.plain(self.library.next_communicator);
            }
        }
        Err(QueueReason::TooManyEntries)
    }

    pub fn group(&self, communicator: &MqsCommunicator) -> Option<Vec<c_int>> {
        let size = u32::try_from(communicator.size)
            .ok()
            .filter(|&n| n <= MAX_RANKS)?;
        let mut members = vec![-1; size as usize];
        (self.call(self.library.get_comm_group?, members.as_mut_ptr()) == OK).then_some(members)
    }

    /// Gives false if the library knows nothing of this queue, which is not the same as empty.
    pub fn operations(
        &self,
        queue: Queue,
        mut visit: impl FnMut(&MqsOperation),
    ) -> Result<bool, QueueReason> {
        let class = match queue {
            Queue::Send => 0,
            Queue::Receive => 1,
            Queue::Unexpected => 2,
        };
        let mut code = self.call(self.library.setup_operation_iterator, class);
        while code == OK {
            // SAFETY: all zeros is a valid value of this plain C structure.
            let mut operation: MqsOperation = unsafe { std::mem::zeroed() };
            code = self.call(self.library.next_operation, &raw mut operation);
            if code == OK {
                if self.entries.replace(self.entries.get() + 1) == MAX_ENTRIES {
                    return Err(QueueReason::TooManyEntries);
                }
                visit(&operation);
            }
        }
        match code {
            END_OF_LIST => Ok(true),
            NO_INFORMATION => Ok(false),
            error => self.check(error, ptr::null()).map(|()| false),
        }
    }

    /// The highest address that the library asked for in vain. It does not always say so.
    pub fn highest_failed_read(&self) -> Option<u64> {
        self.state.highest_failed_read.get()
    }

    fn handle(&self) -> Handle {
        (&raw const *self.state).cast()
    }

    fn plain(&self, function: Plain) -> c_int {
        // SAFETY: the handle lives as long as the session.
        unsafe { function(self.handle()) }
    }

    fn call<T>(&self, function: With<T>, argument: T) -> c_int {
        // SAFETY: as above; and each caller's pointer is to a static, or to a local of the size
        // that the interface fixes.
        unsafe { function(self.handle(), argument) }
    }

    fn check(&self, code: c_int, message: *const c_char) -> Result<(), QueueReason> {
        if code == OK {
            return Ok(());
        }
        // SAFETY: it takes any number.
        let described = || unsafe { (self.library.error_string)(code) };
        let message = text(if message.is_null() {
            described()
        } else {
            message
        });
        Err(QueueReason::LibraryFailed { code, message })
    }
}

impl Drop for MqsSession<'_> {
    fn drop(&mut self) {
        for (destroy, info) in [
            (self.library.destroy_process_info, &self.state.process_info),
            (self.library.destroy_image_info, &self.state.image_info),
        ] {
            if let Some(destroy) = destroy.filter(|_| !info.get().is_null()) {
                // SAFETY: the library gets back, once, the pointer that it gave us to keep.
                unsafe { destroy(info.get()) };
            }
        }
    }
}

/// A library's C string, cut to a length that fits a report.
pub fn text(string: *const c_char) -> String {
    // SAFETY: the interface passes terminated strings or null.
    let bytes = (!string.is_null()).then(|| unsafe { CStr::from_ptr(string) }.to_bytes());
    let bytes = bytes.unwrap_or_default();
    String::from_utf8_lossy(&bytes[..bytes.len().min(400)]).into_owned()
}
