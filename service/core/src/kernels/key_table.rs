//! A hash table from 64-bit keys to numbers other than 0, made for looking up many keys at once.
//!
//! A general table waits for memory once or twice a key. This one has a key and its number in one cache line, and
//! prefetches the lines of many keys before it reads the first.

use std::hash::BuildHasher;
use std::mem::replace;

use foldhash::fast::RandomState;
use smallvec::SmallVec;

use crate::huge_pages::use_huge_pages;
use crate::processor::{Instructions, prefetch};

const SLOTS: usize = 4;
/// At this load, one bucket in twenty overflows into the next.
const KEYS_PER_BUCKET: usize = 2;
/// A key's bucket is prefetched this many keys before it is read.
const AHEAD: usize = 64;

/// Slots fill in order, and a number of 0 marks an empty one.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
struct Bucket {
    keys: [i64; SLOTS],
    numbers: [i64; SLOTS],
}

impl Bucket {
    /// The key's number or 0, unless the key may have overflowed into the next bucket.
    #[inline(always)]
    fn settle(&self, key: i64) -> Option<i64> {
        let Self { keys, numbers } = self;
        let found = (0..SLOTS).fold(0, |found, slot| found | (numbers[slot] & -i64::from(keys[slot] == key)));
        ((found | i64::from(numbers[SLOTS - 1] == 0)) != 0).then_some(found)
    }
}

/// The hash is seeded at random, so no vocabulary can be made to collide.
pub struct KeyTable<H = RandomState> {
    buckets: Vec<Bucket>,
    hasher: H,
}

impl<H: BuildHasher + Default> KeyTable<H> {
    /// None if a key is there twice. A key whose number is 0 needs no slot, since that is what an absent one gets.
    pub fn new(pairs: impl ExactSizeIterator<Item = (i64, i64)>) -> Option<Self> {
        let buckets = vec![Bucket::default(); pairs.len() / KEYS_PER_BUCKET + 1];
        use_huge_pages(&buckets);
        let mut table = Self { buckets, hasher: H::default() };
        for (key, number) in pairs.filter(|(_, number)| *number != 0) {
            let mut at = table.home(key);
            if table.find(at, key) != 0 {
                return None;
            }
            while table.buckets[at].numbers[SLOTS - 1] != 0 {
                at = table.after(at);
            }
            let bucket = &mut table.buckets[at];
            let slot = bucket.numbers.iter().filter(|number| **number != 0).count();
            (bucket.keys[slot], bucket.numbers[slot]) = (key, number);
        }
        Some(table)
    }

    /// Writes each key's number, or 0.
    pub fn get_all(&self, keys: &[i64], numbers: &mut [i64]) {
        Instructions::Wide.run(
            #[inline(always)]
            || {
                let ask = |key: &i64| {
                    let home = self.home(*key);
                    prefetch(self.buckets.as_ptr().wrapping_add(home));
                    home
                };
                let (mut homes, mut spilled) = ([0; AHEAD], SmallVec::<[usize; AHEAD]>::new());
                homes.iter_mut().zip(keys).for_each(|(home, key)| *home = ask(key));
                for (at, key) in keys.iter().enumerate() {
                    let home = replace(&mut homes[at % AHEAD], keys.get(at + AHEAD).map_or(0, ask));
                    if let Some(found) = self.buckets[home].settle(*key) {
                        numbers[at] = found;
                        continue;
                    }
                    // The next bucket was not prefetched, so this key is deferred until it is in the cache.
                    if spilled.len() == AHEAD {
                        self.get_some(spilled.drain(..), keys, numbers);
                    }
                    prefetch(self.buckets.as_ptr().wrapping_add(home + 1));
                    spilled.push(at);
                }
                self.get_some(spilled.drain(..), keys, numbers);
            },
        );
    }

    #[inline(always)]
    fn get_some(&self, positions: impl Iterator<Item = usize>, keys: &[i64], numbers: &mut [i64]) {
        for at in positions {
            numbers[at] = self.find(self.home(keys[at]), keys[at]);
        }
    }

    #[inline(always)]
    fn home(&self, key: i64) -> usize {
        ((u128::from(self.hasher.hash_one(key)) * self.buckets.len() as u128) >> 64) as usize
    }

    #[inline(always)]
    fn after(&self, at: usize) -> usize {
        if at + 1 == self.buckets.len() { 0 } else { at + 1 }
    }

    /// Some bucket always has room, so this ends.
    #[inline(always)]
    fn find(&self, mut at: usize, key: i64) -> i64 {
        loop {
            if let Some(found) = self.buckets[at].settle(key) {
                return found;
            }
            at = self.after(at);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::hash::{BuildHasherDefault, Hasher};

    use super::*;

    /// Sends every key to the last bucket, so that they all wrap round the table's end.
    #[derive(Default)]
    struct Colliding;

    impl Hasher for Colliding {
        fn write(&mut self, _bytes: &[u8]) {}

        fn finish(&self) -> u64 {
            u64::MAX
        }
    }

    #[test]
    fn keys_that_all_collide_keep_their_own_numbers() {
        for count in 0..40 {
            let pairs: Vec<_> = (0..count).map(|key| (key * 2, -key - 1)).collect();
            let table = KeyTable::<BuildHasherDefault<Colliding>>::new(pairs.into_iter()).unwrap();
            let (keys, mut numbers): (Vec<_>, _) = ((-1..100).collect(), [7; 101]);
            table.get_all(&keys, &mut numbers);
            let expected = |key: &i64| if key % 2 == 0 && key / 2 < count { -key / 2 - 1 } else { 0 };
            assert_eq!(numbers.to_vec(), keys.iter().map(expected).collect::<Vec<_>>());
        }
    }

    #[test]
    fn a_key_may_be_there_only_once() {
        assert!(<KeyTable>::new([(5, 1), (6, 2), (5, 3)].into_iter()).is_none());
    }
}
