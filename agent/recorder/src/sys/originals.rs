//! The originals of the C library's functions that the recorder exports under the same names.
#![allow(unsafe_code)]

use core::ffi::CStr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use super::foreign::Function;
use super::symbols::{RTLD_NEXT, next_symbol};
use super::weak;

/// The C library's, or that of another preloaded library.
pub struct Original(&'static CStr, AtomicUsize);

macro_rules! originals {
    ($($original:ident = $name:literal;)*) => {
        $(pub static $original: Original = Original($name, AtomicUsize::new(0));)*

        /// Done in advance, since signal handlers call these and must not look up symbols.
        pub fn look_up_all() {
            $($original.look_up();)*
        }
    };
}

originals! {
    RAISE = c"raise";
    ALARM = c"alarm"; UALARM = c"ualarm"; SETITIMER = c"setitimer";
    SIGACTION = c"sigaction"; SIGNAL = c"signal"; ISO_SIGNAL = c"__sysv_signal";
    POSIX_EXIT = c"_exit"; ISO_EXIT = c"_Exit"; DLADDR = c"dladdr";
}

impl Original {
    fn look_up(&self) {
        let address = match weak::dlsym() {
            // SAFETY: the name is terminated.
            Some(dlsym) => unsafe { dlsym(RTLD_NEXT, self.0.as_ptr().cast()) },
            None => self.0.to_str().ok().and_then(next_symbol).unwrap_or(0),
        };
        self.1.store(address, Relaxed);
    }

    pub fn get(&self) -> Function {
        if self.1.load(Relaxed) == 0 {
            self.look_up();
        }
        Function::at(self.1.load(Relaxed))
    }
}
