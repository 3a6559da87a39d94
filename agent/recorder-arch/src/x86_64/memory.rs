//! Pages, and the order in which others see stores.

use core::sync::atomic::{Ordering, compiler_fence};

pub fn page_size() -> usize {
    4096
}

/// An agent that sees a later store of this thread sees all earlier ones too.
#[inline(always)]
pub fn order_stores() {
    compiler_fence(Ordering::SeqCst);
}
