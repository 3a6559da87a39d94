//! A call's arguments, as machine words.
//!
//! Pointers among them are followed only as MPI itself follows them, and never if null.
#![allow(unsafe_code)]

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Arguments {
    pub words: [usize; 12],
    pub return_address: u64,
}

/// Memory that the program, or the recorder for it, has handed to the current call.
#[derive(Clone, Copy)]
pub struct Pointer(pub usize);

impl Arguments {
    #[inline(always)]
    pub fn word(&self, at: usize) -> usize {
        self.words.get(at).copied().unwrap_or(0)
    }

    #[inline(always)]
    pub fn int(&self, at: usize) -> i32 {
        self.word(at) as i32
    }

    #[inline(always)]
    pub fn pointer(&self, at: usize) -> Pointer {
        Pointer(self.word(at))
    }

    pub fn set(&mut self, at: usize, word: usize) {
        if let Some(slot) = self.words.get_mut(at) {
            *slot = word;
        }
    }
}

impl Pointer {
    #[inline(always)]
    pub fn add(self, bytes: usize) -> Self {
        Self(if self.0 == 0 {
            0
        } else {
            self.0.wrapping_add(bytes)
        })
    }

    #[inline(always)]
    pub fn read<T: Copy + Default>(self) -> T {
        // SAFETY: the MPI standard says what each argument points to, and the table of calls
        // follows it.
        unsafe { (self.0 as *const T).as_ref().copied().unwrap_or_default() }
    }
}
