//! Digests of a Python frame's variables. They tell one turn of a loop from the next.

use whyhang_target::memory::Memory;
use xxhash_rust::xxh3::Xxh3;

use super::objects::{ObjectReader, untagged};
use super::threads::RawFrame;

const MAX_VARIABLES: u64 = 256;
/// Iterators lie at the bottom of the value stack, one for each loop.
const MAX_STACK: u64 = 16;
/// A script's own come after those that it imports.
const MAX_GLOBALS: u64 = 128;

impl<M: Memory> ObjectReader<'_, M> {
    /// What only the frame's thread can change, and what another could too.
    pub fn digests(&self, frame: &RawFrame, with_globals: bool) -> Option<(u32, u32)> {
        let (layout, code) = (self.layout, frame.code.address);
        let count = |offset| u64::try_from(self.int(code, offset)?).ok();
        let variables = count(layout.code.variables)?;
        let stack_size = count(layout.code.stack_size)?.min(MAX_STACK);
        let locals = self.words(
            frame.address,
            layout.frame.slots,
            variables.min(MAX_VARIABLES),
        )?;
        let stack = match layout.minor {
            // `f_valuestack` follows the globals and the locals.
            ..11 => self.words(
                self.word(frame.address, layout.frame.globals + 16)?,
                0,
                stack_size,
            ),
            _ => self.words(
                frame.address,
                layout.frame.slots + 8 * variables,
                stack_size,
            ),
        }?;
        let (mut own, mut shared) = (Xxh3::new(), Xxh3::new());
        locals.iter().for_each(|&value| self.add(&mut own, value));
        // Above its top, the stack points to objects that may be another thread's by now.
        for &value in &stack {
            own.update(&value.to_le_bytes());
            self.add(&mut shared, value);
        }
        if with_globals {
            let globals = self.word(frame.address, layout.frame.globals)?;
            for (_, value) in self.dictionary(globals, MAX_GLOBALS).unwrap_or_default() {
                self.add(&mut shared, value);
            }
        }
        Some((own.digest() as u32, shared.digest() as u32))
    }

    /// A number is made anew at each step, but soon at the address of an earlier one.
    fn add(&self, digest: &mut Xxh3, reference: u64) {
        let (object, header) = (untagged(reference), self.layout.header);
        digest.update(&reference.to_le_bytes());
        let length = match self.type_of(object) {
            Some(class) if class == self.interpreter.int_type => 12,
            Some(class) if self.interpreter.counter_types.contains(&class) => 8,
            _ => return,
        };
        digest.update(&self.exactly(object, header, length).unwrap_or_default());
    }
}
