//! Getting by under `ulimit -v`, which login nodes and schedulers set.

/// glibc reserves 64 MiB for each thread that allocates, and then has no room for the next one's
/// stack. Call this before any thread is started.
pub fn economise() {
    #[cfg(target_env = "gnu")]
    {
        use nix::libc::{M_ARENA_MAX, mallopt};
        use nix::sys::resource::{Resource, getrlimit};

        /// Above it, the arenas of all threads have room.
        const AMPLE: u64 = 32 << 30;
        if getrlimit(Resource::RLIMIT_AS).is_ok_and(|(limit, _)| limit < AMPLE) {
            #[allow(unsafe_code)]
            // SAFETY: it takes plain numbers, and no other thread allocates yet.
            unsafe {
                mallopt(M_ARENA_MAX, 1);
            }
        }
    }
}
