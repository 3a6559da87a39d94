//! A call's arguments, as machine words.
//!
//! Pointers among them are followed only as MPI itself follows them, and never if null.
#![allow(unsafe_code)]

/// As they lie on the stack, once those in registers have been pushed below the return address.
#[repr(C)]
pub struct Arguments {
    in_registers: [usize; 6],
    pub return_address: u64,
    /// Only as many as the call has are its own. The rest is its caller's.
    on_stack: [usize; 7],
}

/// Memory that the program, or the recorder for it, has handed to the current call.
#[derive(Clone, Copy)]
pub struct Pointer(pub usize);

impl Arguments {
    #[inline(always)]
    pub fn word(&self, at: usize) -> usize {
        match at {
            0..6 => self.in_registers[at],
            _ => self.on_stack.get(at - 6).copied().unwrap_or(0),
        }
    }

    #[inline(always)]
    pub fn int(&self, at: usize) -> i32 {
        self.word(at) as i32
    }

    #[inline(always)]
    pub fn pointer(&self, at: usize) -> Pointer {
        Pointer(self.word(at))
    }

    #[inline(always)]
    pub fn set(&mut self, at: usize, word: usize) {
        match at {
            0..6 => self.in_registers[at] = word,
            _ => self
                .on_stack
                .get_mut(at - 6)
                .into_iter()
                .for_each(|own| *own = word),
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

    pub fn write<T>(self, value: T) {
        // SAFETY: as above, for an argument that MPI itself may write to.
        if let Some(place) = unsafe { (self.0 as *mut T).as_mut() } {
            *place = value;
        }
    }
}
