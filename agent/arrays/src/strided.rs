//! Gathering elements that lie at regular distances.

use std::cell::RefCell;

use whyhang_model::debug::EvalError;
use whyhang_target::memory::{Memory, PAGE};

use crate::block::{Block, Element, Result};

/// One read spans no more than this, and a little.
const MAX_SPAN: u64 = 256 << 10;

#[derive(Clone)]
pub struct Strided {
    address: u64,
    element: Element,
    /// Counts and strides, the fastest first. There is at least one.
    axes: Vec<(u64, i64)>,
    window: RefCell<Window>,
}

/// What was read last. Short rows that lie close together share a read.
#[derive(Clone, Default)]
struct Window {
    start: u64,
    length: usize,
    buffer: Vec<u8>,
}

impl Window {
    fn get(&mut self, memory: &dyn Memory, address: u64, length: usize) -> Result<&[u8]> {
        let offset = address.wrapping_sub(self.start);
        if offset.saturating_add(length as u64) > self.length as u64 {
            let wanted = length.max((PAGE - address % PAGE) as usize);
            if self.buffer.len() < wanted {
                self.buffer.resize(wanted, 0);
            }
            self.start = address;
            self.length = memory.read(address, &mut self.buffer[..wanted]);
            if self.length < length {
                let end = address.wrapping_add(self.length as u64);
                return Err(EvalError::Unreadable(end));
            }
        }
        Ok(&self.buffer[address.wrapping_sub(self.start) as usize..][..length])
    }
}

impl Strided {
    /// The product of the counts must fit 64 bits.
    pub fn new(address: u64, element: Element, fastest_first: Vec<(u64, i64)>) -> Self {
        let mut axes = Vec::<(u64, i64)>::new();
        for (count, stride) in fastest_first.into_iter().filter(|it| it.0 > 1) {
            match axes.last_mut() {
                // Rows without gaps between them are one long row.
                Some(row) if row.1.checked_mul(row.0 as i64) == Some(stride) => {
                    row.0 = row.0.saturating_mul(count)
                }
                _ => axes.push((count, stride)),
            }
        }
        if axes.is_empty() {
            axes.push((1, element.size() as i64));
        }
        Self {
            address,
            element,
            axes,
            window: RefCell::default(),
        }
    }

    fn address_of(&self, mut position: u64) -> u64 {
        self.axes.iter().fold(self.address, |at, &(count, stride)| {
            let offset = position % count;
            position /= count;
            at.wrapping_add_signed(stride.wrapping_mul(offset as i64))
        })
    }

    pub fn block(&self, memory: &dyn Memory, start: u64, count: usize) -> Result<Block> {
        let (size, (row, stride)) = (self.element.size(), self.axes[0]);
        let (end, distance) = (start + count as u64, stride.unsigned_abs());
        let mut window = self.window.borrow_mut();
        if stride == size as i64 && start % row + count as u64 <= row {
            let bytes = window.get(memory, self.address_of(start), count * size)?;
            return Ok(Block::decode(self.element, bytes));
        }
        let most = match distance {
            ..=PAGE => MAX_SPAN / distance.max(1),
            _ => 1,
        };
        let (mut gathered, mut position) = (Vec::with_capacity(count * size), start);
        while position < end {
            let taken = (row - position % row).min(end - position).min(most);
            let lowest = if stride < 0 { taken - 1 } else { 0 };
            let span = ((taken - 1) * distance) as usize + size;
            let bytes = window.get(memory, self.address_of(position + lowest), span)?;
            if stride == size as i64 {
                gathered.extend_from_slice(bytes);
            } else {
                for index in 0..taken {
                    let offset = (index.abs_diff(lowest) * distance) as usize;
                    gathered.extend_from_slice(&bytes[offset..][..size]);
                }
            }
            position += taken;
        }
        Ok(Block::decode(self.element, &gathered))
    }
}
