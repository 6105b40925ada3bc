//! JSON's strings and keys, also those with escapes, with a lone surrogate, or in base64.

use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use jiter::Jiter;

use super::{Json, Parsed};
use crate::fault::{Result, fault};
use crate::input::Input;
use crate::value::Value;

const BASE64: GeneralPurpose =
    GeneralPurpose::new(&base64::alphabet::STANDARD, GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true));

/// Where a string that was just read is.
pub enum FoundString {
    InText(usize, usize),
    Unescaped,
    Broken(usize, usize),
}

/// A string's position in its object, which decides the punctuation around it.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Value,
    FirstKey,
    LaterKey,
}

impl<'a> Json<'a> {
    /// A fast path for the usual string, whose opening quote is here.
    #[inline(always)]
    pub(super) fn try_plain_string(&mut self) -> Option<&'a str> {
        let (start, length) = (self.at + 1, plain_length(&self.rest()[1..])?);
        self.at = start + length + 1;
        Some(&self.text[start..start + length])
    }

    /// Runs the parser over a string, and notes where it is, so that the parser is free again.
    #[inline(always)]
    pub(super) fn find_string(
        &mut self,
        role: Role,
        read: impl for<'p> FnOnce(&'p mut Jiter<'a>) -> Parsed<Option<&'p str>>,
    ) -> Result<Option<FoundString>> {
        let mut parser = Jiter::new(self.rest());
        let found = match read(&mut parser) {
            Ok(string) => string.map(|string| {
                let start = string.as_ptr().addr().wrapping_sub(self.text.as_ptr().addr());
                if start < self.text.len() {
                    return FoundString::InText(start, start + string.len());
                }
                string.clone_into(&mut self.unescaped);
                FoundString::Unescaped
            }),
            Err(error) => return self.parse_with_lone_surrogates(role).map(Some).ok_or_else(|| self.invalid(error)),
        };
        self.at += parser.current_index();
        Ok(found)
    }

    /// A lone surrogate is valid JSON, and a fault only in a value that the model reads. The parser stops at
    /// one, so a copy is parsed in which `\uD800` has become `\u0800`.
    #[cold]
    fn parse_with_lone_surrogates(&mut self, role: Role) -> Option<FoundString> {
        let before = self.at;
        let start = before + self.text[before..].find('"')?;
        let (mut mended, mut bytes) = (self.text.as_bytes()[before..=start].to_vec(), self.text[start + 1..].bytes());
        loop {
            match bytes.next()? {
                b'"' => break mended.push(b'"'),
                b'\\' => mended.extend([b'\\', bytes.next()?]),
                b'd' | b'D' if mended.ends_with(b"\\u") => mended.push(b'0'),
                byte => mended.push(byte),
            }
        }
        let end = before + mended.len();
        let colon = if role == Role::Value { 0 } else { self.text[end..].find(':')? + 1 };
        mended.extend(&self.text.as_bytes()[end..end + colon]);
        let mut parser = Jiter::new(&mended);
        let is_valid = match role {
            Role::Value => parser.next_str().is_ok(),
            Role::FirstKey => matches!(parser.next_object(), Ok(Some(_))),
            Role::LaterKey => matches!(parser.next_key(), Ok(Some(_))),
        };
        let was_broken = mended[..end - before] != self.text.as_bytes()[before..end];
        (is_valid && was_broken).then(|| {
            self.at = end + colon;
            FoundString::Broken(start, end)
        })
    }

    #[inline(always)]
    pub(super) fn string(&self, found: FoundString) -> Value<'_> {
        match found {
            FoundString::InText(start, end) => Value::Str(&self.text[start..end]),
            FoundString::Unescaped => Value::Str(&self.unescaped),
            FoundString::Broken(start, end) => Value::InvalidStr(&self.text[start..end]),
        }
    }

    /// Consumes `{"b64": "..."}` and keeps its text in `unescaped`. Any other object is left where it is.
    pub(super) fn try_base64(&mut self) -> Result<bool> {
        let start = self.mark();
        if matches!(self.key(0)?, Some(Value::Str("b64"))) {
            let inner = self.mark();
            self.skip()?;
            if self.key(1)?.is_none() {
                let end = self.mark();
                self.rewind(&inner);
                let value = if self.is_object()? { Value::Object } else { self.value()? };
                let Value::Str(encoded) = value else { return fault!("not_base64", value) };
                let bytes = BASE64.decode(encoded.replace('-', "+").replace('_', "/"));
                let Some(text) = bytes.ok().and_then(|bytes| String::from_utf8(bytes).ok()) else {
                    return fault!("not_base64", value);
                };
                self.unescaped = text;
                self.rewind(&end);
                return Ok(true);
            }
        }
        self.rewind(&start);
        Ok(false)
    }
}

/// The bytes before the quote that ends a short string, unless it has an escape or a byte that needs one.
#[inline(always)]
fn plain_length(inside: &[u8]) -> Option<usize> {
    const EACH_BYTE: u64 = u64::MAX / 0xff;
    // Past this, the parser's vector instructions are quicker.
    const MAX_WORDS: usize = 8;
    // The lowest top bit that this sets is that of the first byte below `bound`.
    let below = |word: u64, bound: u8| word.wrapping_sub(EACH_BYTE * u64::from(bound)) & !word & (EACH_BYTE * 0x80);
    for (step, bytes) in inside.as_chunks().0.iter().take(MAX_WORDS).enumerate() {
        let word = u64::from_le_bytes(*bytes);
        let equal = |byte: u8| below(word ^ (EACH_BYTE * u64::from(byte)), 1);
        if let special @ 1.. = equal(b'"') | equal(b'\\') | below(word, b' ') {
            let length = 8 * step + special.trailing_zeros() as usize / 8;
            return (inside[length] == b'"').then_some(length);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_string_ends_at_its_first_quote_and_has_no_escape_or_control_byte() {
        for (place, byte) in (0..40).flat_map(|place| (0..=255).map(move |byte: u8| (place, byte))) {
            let mut inside = [[b'!'; 40], [b'"'; 40]].concat();
            inside[place] = byte;
            let expected = match byte {
                b'"' => Some(place),
                ..b' ' | b'\\' => None,
                _ => Some(40),
            };
            assert_eq!(plain_length(&inside), expected, "{byte} at {place}");
        }
    }
}
