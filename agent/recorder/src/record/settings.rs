//! What is fixed once recording has begun.
#![allow(unsafe_code)]

use core::cell::UnsafeCell;

use super::header::identify;
use super::lock::Shared;
use crate::library::MpiAbi;

static SETTINGS: Shared<Option<Settings>> = Shared(UnsafeCell::new(None));

/// Fixed while `MPI_Init` runs, when no other thread may call MPI.
pub struct Settings {
    pub abi: MpiAbi,
    pub strict: bool,
}

/// None until recording has begun.
#[inline(always)]
pub fn settings() -> Option<&'static Settings> {
    // SAFETY: it is written once, before any thread may read it.
    unsafe { (*SETTINGS.0.get()).as_ref() }
}

pub fn begin(settings: Settings, rank: i32, size: i32) {
    // SAFETY: called from `MPI_Init`, when no other thread is in the recorder.
    unsafe { *SETTINGS.0.get() = Some(settings) };
    identify(rank, size);
}
