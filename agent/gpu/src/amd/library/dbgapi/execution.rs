//! The calls that make waves stop and go.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::ptr::null_mut;

use nix::libc;
use object::LittleEndian as Le;
use object::elf::FileHeader64;
use object::read::elf::FileHeader;

use super::{DbgapiResult, Library, Status};
use crate::amd::library::queries::*;

/// Every architecture's breakpoint instruction has this size.
pub type BreakpointBytes = [u8; 4];

const MACHINE_FLAGS: u32 = 0xff;
const CALLS: [u32; 2] = [6, 7];

impl Library {
    /// Without progress, a queue that the library suspends stays so.
    pub fn allow_progress(&self, is_allowed: bool) -> DbgapiResult<()> {
        self.call(|f, process| (f.process_set_progress)(process, u32::from(!is_allowed)))
    }

    /// Waves that are launched while this is off halt at once, and are not listed until it is on.
    pub fn allow_new_waves(&self, is_allowed: bool) -> DbgapiResult<()> {
        self.call(|f, process| (f.process_set_wave_creation)(process, u32::from(!is_allowed)))
    }

    pub fn stop(&self, wave: u64) -> DbgapiResult<()> {
        self.call(|f, _| (f.wave_stop)(wave))
    }

    pub fn resume(&self, wave: u64, is_single_step: bool) -> DbgapiResult<()> {
        self.call(|f, _| (f.wave_resume)(wave, is_single_step.into(), 0))
    }

    /// Tells the runtime of a wave's exceptions. The wave stays halted.
    pub fn pass_on(&self, wave: u64, exceptions: u32) -> DbgapiResult<()> {
        self.call(|f, _| (f.wave_resume)(wave, 0, exceptions))
    }

    /// Detaches even after a fatal error.
    pub fn abandon(&self) {
        self.is_broken.set(false);
        let _ = self.detach();
        self.is_broken.set(true);
    }

    /// A pipe that has bytes when there may be events.
    pub fn notifier(&self) -> DbgapiResult<OwnedFd> {
        let descriptor = self.get(self.process.get(), PROCESS_NOTIFIER)? as i32;
        // SAFETY: the library keeps it open until we detach.
        let borrowed = unsafe { BorrowedFd::borrow_raw(descriptor) };
        (borrowed.try_clone_to_owned()).map_err(|_| Status::NOT_AVAILABLE)
    }

    /// A host thread has come to one of the library's breakpoints. It may go on once the events
    /// have been taken.
    pub fn report_hit(&self, breakpoint: u64) -> DbgapiResult<()> {
        self.call(|f, _| (f.report_breakpoint_hit)(breakpoint, 1, &mut 0))
    }

    /// That for which a code object was built.
    pub fn architecture_of(&self, elf: &[u8]) -> Option<u64> {
        let (flags, mut id) = (FileHeader64::<Le>::parse(elf).ok()?.e_flags(Le).0, 0);
        self.call(|f, _| (f.get_architecture)(flags & MACHINE_FLAGS, &mut id))
            .ok()?;
        Some(id)
    }

    pub fn breakpoint_instruction(&self, architecture: u64) -> DbgapiResult<BreakpointBytes> {
        if self.get(architecture, ARCHITECTURE_TRAP_SIZE)? != size_of::<BreakpointBytes>() as u64 {
            return Err(Status::NOT_AVAILABLE);
        }
        let block =
            self.fetch::<u64>(architecture, ARCHITECTURE_TRAP.parts())? as *mut BreakpointBytes;
        // SAFETY: the block has that size, is from `malloc`, and is now ours.
        unsafe {
            let word = block.read();
            libc::free(block.cast());
            Ok(word)
        }
    }

    pub fn set_pc(&self, wave: u64, architecture: u64, pc: u64) -> DbgapiResult<()> {
        let (register, bytes) = (
            self.get(architecture, ARCHITECTURE_PC_REGISTER)?,
            pc.to_le_bytes(),
        );
        // SAFETY: it reads 8 bytes.
        self.call(|f, _| unsafe { (f.write_register)(wave, register, 0, 8, bytes.as_ptr()) })
    }

    /// The wave's next single step runs a copy of the instruction that starts with `original`.
    pub fn displace(&self, wave: u64, original: BreakpointBytes) -> DbgapiResult<u64> {
        let mut id = 0;
        // SAFETY: it reads as many bytes as a breakpoint instruction has.
        self.call(|f, _| unsafe {
            (f.displaced_stepping_start)(wave, original.as_ptr(), &mut id)
        })?;
        Ok(id)
    }

    pub fn end_displacement(&self, wave: u64, id: u64) -> DbgapiResult<()> {
        self.call(|f, _| (f.displaced_stepping_complete)(wave, id))
    }

    /// The length of the instruction at the start of `code`, if it is a call.
    pub fn call_length(&self, architecture: u64, address: u64, code: &[u8]) -> Option<u64> {
        let (mut size, mut kind) = (code.len() as u64, 0);
        // SAFETY: it reads at most `size` bytes, and the last two arguments may be null.
        let known = self.call(|f, _| unsafe {
            let code = code.as_ptr();
            (f.classify_instruction)(
                architecture,
                address,
                &mut size,
                code,
                &mut kind,
                null_mut(),
                null_mut(),
            )
        });
        (known.is_ok() && CALLS.contains(&kind)).then_some(size)
    }
}
