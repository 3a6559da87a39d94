//! Foreign functions, their arguments and the memory that those point to, all as machine words.
//!
//! Pointers are followed only as MPI itself follows them, and never if null.
#![allow(unsafe_code)]

use core::ffi::c_int;

use whyhang_recorder_arch::SavedArguments;

/// The arguments of an intercepted call, by their position.
#[repr(transparent)]
pub struct Arguments(SavedArguments);

impl Arguments {
    #[inline(always)]
    pub fn word(&self, at: usize) -> usize {
        self.0.word(at)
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
        self.0.set(at, word);
    }

    #[inline(always)]
    pub fn return_address(&self) -> u64 {
        self.0.return_address
    }

    /// Where the return address lies on the stack.
    #[inline(always)]
    pub fn return_place(&self) -> &u64 {
        &self.0.return_address
    }
}

/// Memory that the program, or the recorder for it, has handed to the current call.
#[derive(Clone, Copy)]
pub struct Pointer(pub usize);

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

    /// Of the array that it points to.
    #[inline(always)]
    pub fn item<T: Copy + Default>(self, index: usize) -> T {
        match self.0 {
            0 => T::default(),
            // SAFETY: as above.
            array => unsafe { (array as *const T).wrapping_add(index).read() },
        }
    }

    pub fn write<T>(self, value: T) {
        // SAFETY: as above, for an argument that MPI itself may write to.
        if let Some(place) = unsafe { (self.0 as *mut T).as_mut() } {
            *place = value;
        }
    }
}

/// A function of MPI or of the C library. None that is called here takes a floating-point argument,
/// and the caller cleans up the stack, so surplus words do no harm.
#[derive(Clone, Copy)]
pub struct Function(usize);

impl Function {
    pub fn at(address: usize) -> Self {
        Self(address)
    }

    pub fn address(self) -> usize {
        self.0
    }

    pub fn exists(self) -> bool {
        self.0 != 0
    }

    /// Calls it with the arguments of an intercepted call.
    pub fn forward(self, arguments: &Arguments) -> c_int {
        self.call_with(|at| arguments.word(at))
    }

    /// For a call of more than seven arguments.
    pub fn call_long(self, words: &[usize]) -> c_int {
        self.call_with(|at| words.get(at).copied().unwrap_or(0))
    }

    #[inline(always)]
    fn call_with(self, word: impl Fn(usize) -> usize) -> c_int {
        type W = usize;
        let [a, b, c, d, e, f, g, h, i, j, k, l, m] = core::array::from_fn(word);
        // SAFETY: see the type. `MPI_Rget_accumulate` has the most arguments, thirteen.
        unsafe {
            let function: extern "C" fn(W, W, W, W, W, W, W, W, W, W, W, W, W) -> c_int =
                core::mem::transmute(self.0);
            function(a, b, c, d, e, f, g, h, i, j, k, l, m)
        }
    }

    /// For a call of up to seven arguments.
    #[inline(always)]
    pub fn forward_short(self, arguments: &Arguments) -> c_int {
        self.call::<7>(core::array::from_fn(|at| arguments.word(at)))
    }

    #[inline(always)]
    pub fn call<const N: usize>(self, words: [usize; N]) -> c_int {
        self.call_for_word(words) as c_int
    }

    /// For a function that returns a pointer.
    #[inline(always)]
    pub fn call_for_word<const N: usize>(self, words: [usize; N]) -> usize {
        type W = usize;
        const { assert!(N <= 7) };
        let at = |index| words.get(index).copied().unwrap_or(0);
        // SAFETY: see the type.
        unsafe {
            let function: extern "C" fn(W, W, W, W, W, W, W) -> W = core::mem::transmute(self.0);
            function(at(0), at(1), at(2), at(3), at(4), at(5), at(6))
        }
    }
}
