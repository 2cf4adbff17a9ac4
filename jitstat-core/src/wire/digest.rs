//! Keyed hashes of values. The key is random, so they mean nothing outside this process.

use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroU64;
use std::sync::LazyLock;

use xxhash_rust::xxh3::xxh3_64_with_seed;

pub(super) static SEED: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(()));

/// Stands for a key that a reporter stated for a query or an answer.
pub fn digest(key: &[u8]) -> NonZeroU64 {
    nonzero(xxh3_64_with_seed(key, *SEED))
}

pub(super) fn nonzero(hash: u64) -> NonZeroU64 {
    NonZeroU64::new(hash).unwrap_or(NonZeroU64::MIN)
}
