//! `Lookup`: ids and strings to their indices, and to 0 where the vocabulary lacks them.

use std::hash::BuildHasher;

use foldhash::quality::RandomState;

use super::key_table::KeyTable;
use super::runtime::{Attributes, Call, Strings, Tensor};
use super::{Kernel, Result, TASK_VALUES, ensure};
use crate::processor::prefetch;

const DUPLICATE_KEY: &str = "a vocabulary holds a key twice";
/// Two strings with one hash get another seed. If they share it under so many, they are the same string.
const SEEDS: usize = 3;
/// The strings that are hashed, then found, and then compared.
const BLOCK: usize = 128;
const FIELD_BYTES: usize = 8;

pub struct Lookup {
    vocabularies: Vec<Vocabulary>,
    /// For each input, the position of its vocabulary.
    used: Vec<usize>,
}

enum Vocabulary {
    Ids(KeyTable),
    Strings(StringTable),
}

/// One input beside its vocabulary.
enum Query<'a> {
    Ids(&'a KeyTable, &'a [i64]),
    Strings(&'a StringTable, Strings),
}

impl Kernel for Lookup {
    type Element = i64;

    fn new(attributes: &Attributes<'_>) -> Result<Self> {
        let used: Vec<_> = attributes.integers("vocabularies")?.into_iter().map(|at| at as usize).collect();
        let read = |at| {
            attributes.with_tensor(&format!("keys_{at}"), |keys| {
                attributes.with_tensor(&format!("indices_{at}"), |indices| Vocabulary::new(keys, indices))
            })
        };
        let vocabularies = (0..=used.iter().copied().max().unwrap_or(0)).map(read).collect::<Result<_>>()?;
        Ok(Self { vocabularies, used })
    }

    fn run(&self, call: &Call<'_>) -> Result<()> {
        ensure!(call.inputs.len() == self.used.len(), "it needs a vocabulary for each input");
        call.expect_outputs(self.used.len())?;
        let (mut queries, mut outputs) = (Vec::with_capacity(self.used.len()), Vec::with_capacity(self.used.len()));
        for (input, used) in call.inputs.iter().zip(&self.used) {
            queries.push(match &self.vocabularies[*used] {
                Vocabulary::Ids(table) => Query::Ids(table, input.numbers("the ids")?),
                Vocabulary::Strings(table) => Query::Strings(table, input.strings("the values")?),
            });
            outputs.push(call.output::<i64>(input.shape)?);
        }
        let tasks = queries.iter().zip(outputs).flat_map(|(query, output)| {
            output.chunks_mut(TASK_VALUES).enumerate().map(move |(part, indices)| (query, part * TASK_VALUES, indices))
        });
        call.run_tasks(call.inputs.iter().map(Tensor::len).sum(), tasks, |(query, first, indices)| {
            match query {
                Query::Ids(table, ids) => table.get_all(&ids[first..first + indices.len()], indices),
                Query::Strings(table, strings) => table.get_all(|at| strings.get(first + at), indices),
            }
            Ok(())
        })
    }
}

impl Vocabulary {
    fn new(keys: Tensor<'_>, indices: Tensor<'_>) -> Result<Self> {
        let indices = indices.vector::<i64>("a vocabulary's indices")?;
        ensure!(keys.len() == indices.len(), "a vocabulary has {} keys but {} indices", keys.len(), indices.len());
        let made = if keys.is_strings() {
            let keys = keys.strings("the keys")?;
            (0..SEEDS).find_map(|_| StringTable::new(|at| keys.get(at), indices)).map(Self::Strings)
        } else {
            KeyTable::new(keys.vector("the keys")?.iter().copied().zip(indices.iter().copied())).map(Self::Ids)
        };
        made.ok_or_else(|| DUPLICATE_KEY.into())
    }
}

/// Finds a string's record by its hash, and then compares the string itself.
struct StringTable<H = RandomState> {
    hasher: H,
    /// From a hash to where its string starts in `records`.
    starts: KeyTable,
    /// For each string: its index, its length, and its bytes.
    records: Vec<u8>,
}

impl<H: BuildHasher + Default> StringTable<H> {
    /// None if two keys have the same hash.
    fn new<'k>(key: impl Fn(usize) -> &'k [u8], indices: &[i64]) -> Option<Self> {
        let (hasher, mut records) = (H::default(), Vec::new());
        let starts = KeyTable::new(indices.iter().enumerate().map(|(at, index)| {
            let key = key(at);
            records.extend(index.to_ne_bytes());
            records.extend((key.len() as u64).to_ne_bytes());
            records.extend(key);
            (hasher.hash_one(key) as i64, (records.len() - key.len()) as i64)
        }))?;
        records.shrink_to_fit();
        Some(Self { hasher, starts, records })
    }

    fn get_all<'k>(&self, key: impl Fn(usize) -> &'k [u8], indices: &mut [i64]) {
        let mut hashes = [0; BLOCK];
        for (block, indices) in indices.chunks_mut(BLOCK).enumerate() {
            let (hashes, key) = (&mut hashes[..indices.len()], |at| key(block * BLOCK + at));
            hashes.iter_mut().enumerate().for_each(|(at, hash)| *hash = self.hasher.hash_one(key(at)) as i64);
            self.starts.get_all(hashes, indices);
            // A record may cross a cache line, so both its ends are prefetched.
            for (at, start) in indices.iter().enumerate() {
                let string = self.records.as_ptr().wrapping_add(*start as usize);
                prefetch(string.wrapping_sub(2 * FIELD_BYTES));
                prefetch(string.wrapping_add(key(at).len()));
            }
            for (at, found) in indices.iter_mut().enumerate().filter(|(_, start)| **start != 0) {
                *found = self.index_if_same(*found as usize, key(at));
            }
        }
    }

    #[inline]
    fn index_if_same(&self, start: usize, key: &[u8]) -> i64 {
        let (fields, _) = self.records[start - 2 * FIELD_BYTES..start].as_chunks::<FIELD_BYTES>();
        let (index, length) = (i64::from_ne_bytes(fields[0]), u64::from_ne_bytes(fields[1]) as usize);
        if self.records[start..start + length] == *key { index } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use std::hash::{BuildHasherDefault, Hasher};

    use super::*;

    /// Hashes a string by its last byte alone.
    #[derive(Default)]
    struct LastByte(u8);

    impl Hasher for LastByte {
        fn write(&mut self, bytes: &[u8]) {
            self.0 = bytes.last().copied().unwrap_or(0);
        }

        fn finish(&self) -> u64 {
            self.0.into()
        }
    }

    type Table = StringTable<BuildHasherDefault<LastByte>>;

    #[test]
    fn an_unknown_string_with_the_hash_of_a_key_is_still_unknown() {
        let table = Table::new(|at| ["ab", "", "cd"][at].as_bytes(), &[1, 2, 3]).unwrap();
        let (sent, mut indices) = (["cd", "b", "xb", "abb", "", "\0", "ab"], [9; 7]);
        table.get_all(|at| sent[at].as_bytes(), &mut indices);
        assert_eq!(indices, [3, 0, 0, 0, 2, 0, 1]);
    }

    #[test]
    fn keys_with_one_hash_make_no_table() {
        assert!(Table::new(|at| ["ab", "b"][at].as_bytes(), &[1, 2]).is_none());
    }
}
