//! From which places a rank's calls have come, and when. Time is counted in calls, from 1 on.

pub const PLACES: usize = 512;
/// The clock is read at every call whose number is a multiple of this.
pub const STAMP_INTERVAL: u64 = 32;
/// Each level has every eighth stamp of the one below, and so reaches eight times as far back.
pub const STAMP_LEVELS: usize = 8;
pub const STAMPS_PER_LEVEL: usize = 64;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct CallActivity {
    /// Of the [`ActivityTable`], or zero.
    pub address: u64,
}

/// For the first thread that has called MPI. Polls that found nothing are no calls here.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ActivityTable {
    pub calls: u64,
    /// When they are too many, those that were used longest ago are forgotten.
    pub places: [CallPlace; PLACES],
    pub stamps: [[Stamp; STAMPS_PER_LEVEL]; STAMP_LEVELS],
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct CallPlace {
    pub key: u64,
    /// The path of one of its latest calls.
    pub site: u64,
    pub count: u64,
    pub calls: Recurrence,
    /// A digest of what a small reduction or broadcast last gave. Zero for other calls.
    pub result: u64,
    /// The first result counts as one.
    pub changes: Recurrence,
}

/// When something has happened.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Recurrence {
    pub first: u64,
    pub last: u64,
    pub longest_gap: u64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Stamp {
    pub call: u64,
    /// Of the monotonic clock.
    pub nanoseconds: u64,
}

impl Recurrence {
    #[inline(always)]
    pub fn note(&mut self, call: u64) {
        if self.first == 0 {
            (self.first, self.last) = (call, call);
        }
        self.note_again(call);
    }

    #[inline(always)]
    pub fn note_again(&mut self, call: u64) {
        self.longest_gap = self.longest_gap.max(call.wrapping_sub(self.last));
        self.last = call;
    }
}
