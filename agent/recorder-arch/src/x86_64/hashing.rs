//! Hashing memory with the processor's AES rounds, which take 32 bytes in a cycle.
#![allow(unsafe_code)]

use core::arch::x86_64::{__cpuid, __m128i, _mm_aesenc_si128, _mm_set_epi64x};
use core::mem::transmute;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;

pub type HashedLine = [u8; 128];

/// None if the processor has no such instruction.
#[inline(always)]
pub fn hash_lines(seed: u64, lines: &[HashedLine]) -> Option<u64> {
    const UNKNOWN: u8 = 2;
    static HAS_AES: AtomicU8 = AtomicU8::new(UNKNOWN);
    if HAS_AES.load(Relaxed) == UNKNOWN {
        // SAFETY: every x86-64 processor has this leaf.
        #[allow(unused_unsafe, reason = "it is safe only in newer versions of Rust")]
        let features = unsafe { __cpuid(1) };
        HAS_AES.store((features.ecx >> 25 & 1) as u8, Relaxed);
    }
    // SAFETY: the processor has the instruction.
    (HAS_AES.load(Relaxed) == 1).then(|| unsafe { with_aes(seed, lines) })
}

#[target_feature(enable = "aes")]
fn with_aes(seed: u64, lines: &[HashedLine]) -> u64 {
    let mut lanes: [__m128i; 8] = core::array::from_fn(|at| _mm_set_epi64x(seed as i64, at as i64));
    for &line in lines {
        // SAFETY: any bytes are a valid vector.
        let vectors: [__m128i; 8] = unsafe { transmute(line) };
        for (lane, vector) in lanes.iter_mut().zip(vectors) {
            *lane = _mm_aesenc_si128(*lane, vector);
        }
    }
    // Two rounds spread a changed byte over its whole lane, before it meets another lane's.
    let key = _mm_set_epi64x(1, 2);
    let spread = |lane| _mm_aesenc_si128(_mm_aesenc_si128(lane, key), key);
    let all = (lanes.into_iter()).fold(key, |all, lane| _mm_aesenc_si128(all, spread(lane)));
    // SAFETY: as above.
    let [low, high]: [u64; 2] = unsafe { transmute(all) };
    low ^ high
}
