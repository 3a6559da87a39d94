//! `MPIR_Object_alloc_t`, from which MPICH takes its communicators, requests and datatypes.
//!
//! A pool has a few objects in a static array, and further ones in blocks on the heap. It hands
//! them out in order, except that freed ones come first.

use serde::{Deserialize, Serialize};
use whyhang_target::memory::Memory;

use super::target::{Result, Target};

/// In every object, after its handle.
pub const REFERENCES: u64 = 4;
/// In an object on the free list.
pub const NEXT_FREE: u64 = 8;

/// The top two bits of a handle.
pub const BUILT_IN: u32 = 1;
const DIRECT: u32 = 2;
/// A pool that counts its objects tells which. The others have the first.
pub const OBJECTS_PER_BLOCK: [u32; 2] = [1024, 4096];
/// MPICH's own limit.
const MAX_BLOCKS: u32 = 8192;
const MAX_DIRECT: u32 = 1024;

const FIRST_FREE: u64 = 0;
const BLOCKS: u64 = 16;
pub const BLOCK_COUNT: u64 = 24;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct PoolLayout {
    pub address: u64,
    pub object_size: u32,
    pub fields: PoolFields,
}

/// The offsets that differ between releases. Another `int` follows each.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct PoolFields {
    /// The number of all objects, and then of the free ones.
    pub counts: Option<u64>,
    /// The objects' kind, and then their size.
    pub kind: u64,
    /// The address of the static array, and then its length.
    pub direct: u64,
}

pub struct Pool {
    pub first_free: u64,
    pub in_use: Option<u32>,
    object_size: u64,
    direct: (u64, u32),
    blocks: Vec<u64>,
    objects_per_block: u32,
}

impl PoolLayout {
    pub fn read(&self, target: &Target<impl Memory>) -> Result<Pool> {
        let (pool, direct) = (target.variable(self.address), self.fields.direct);
        let table = target.word(pool, BLOCKS)?;
        let blocks = target.count(pool, BLOCK_COUNT, MAX_BLOCKS)?;
        let direct_count = target.count(pool, direct + 8, MAX_DIRECT)?;
        let (mut in_use, mut objects_per_block) = (None, OBJECTS_PER_BLOCK[0]);
        if let Some(counts) = self.fields.counts {
            let all = target.int(pool, counts)?;
            in_use = all.checked_sub(target.int(pool, counts + 4)?);
            let fits = |each: &u32| blocks * each + direct_count == all.cast_unsigned();
            objects_per_block =
                (OBJECTS_PER_BLOCK.into_iter().find(fits)).unwrap_or(objects_per_block);
        }
        let blocks = 0..u64::from(blocks);
        Ok(Pool {
            first_free: target.word(pool, FIRST_FREE)?,
            in_use: in_use.and_then(|count| count.try_into().ok()),
            object_size: self.object_size.into(),
            direct: (target.word(pool, direct)?, direct_count),
            objects_per_block,
            blocks: (blocks.map(|index| target.word(table, 8 * index))).collect::<Result<_>>()?,
        })
    }

    /// For a pool without a static array: whether it has ever given out an object.
    pub fn was_used(&self, target: &Target<impl Memory>) -> Result<bool> {
        Ok(target.int(target.variable(self.address), BLOCK_COUNT)? != 0)
    }
}

impl Pool {
    /// Free ones too, in the order in which they are first used.
    pub fn objects(&self) -> impl Iterator<Item = u64> {
        let blocks = self
            .blocks
            .iter()
            .map(|&start| (start, self.objects_per_block));
        let arrays = [self.direct].into_iter().chain(blocks);
        arrays.flat_map(move |(start, count)| (0..count).map(move |index| self.at(start, index)))
    }

    /// None for a built-in handle. A request must be of the first pool.
    pub fn object(&self, handle: u32) -> Option<u64> {
        let index = handle & 0x03ff_ffff;
        let ((start, count), index) = match handle >> 30 {
            0 | BUILT_IN => return None,
            DIRECT => (self.direct, index),
            _ => {
                let block = *self.blocks.get(index as usize >> 12)?;
                ((block, self.objects_per_block), index & 0xfff)
            }
        };
        (index < count).then(|| self.at(start, index))
    }

    fn at(&self, start: u64, index: u32) -> u64 {
        start.wrapping_add(u64::from(index) * self.object_size)
    }
}
