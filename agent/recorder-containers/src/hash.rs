//! Hash functions.

/// Where probing for `key` begins, in a table whose length is a power of two.
#[inline(always)]
pub fn hash_index(key: u64, length: usize) -> usize {
    (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 36) as usize & length.wrapping_sub(1)
}

/// The same on every rank, and never zero.
pub fn hash_words(words: impl IntoIterator<Item = u64>) -> u64 {
    let mix = |digest: u64, word: u64| {
        let product = u128::from(digest ^ word ^ 0x2d35_8dcc_aa6c_78a5) * 0x8bb8_4b93_962e_acc9;
        (product >> 64) as u64 ^ product as u64
    };
    words.into_iter().fold(0, mix) | 1
}
