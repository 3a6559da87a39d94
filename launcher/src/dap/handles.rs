//! The numbers by which an editor names frames and variables during one stop.

/// A number of an earlier stop names nothing, and is never taken for another thing.
pub struct Handles<T> {
    items: Vec<T>,
    forgotten: u64,
}

impl<T> Default for Handles<T> {
    fn default() -> Self {
        Self {
            items: Vec::new(),
            forgotten: 0,
        }
    }
}

impl<T> Handles<T> {
    /// Gives a number above 0.
    pub fn add(&mut self, item: T) -> u64 {
        self.items.push(item);
        self.forgotten + self.items.len() as u64
    }

    pub fn get(&self, handle: u64) -> Option<&T> {
        self.items
            .get(handle.checked_sub(self.forgotten + 1)? as usize)
    }

    pub fn forget(&mut self) {
        // The protocol's numbers have 31 bits.
        self.forgotten = (self.forgotten + self.items.len() as u64) % (1 << 30);
        self.items.clear();
    }
}
