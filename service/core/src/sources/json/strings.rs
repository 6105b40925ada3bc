//! JSON's strings and keys, also those with escapes, with half of a surrogate pair, or in base64.

use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use jiter::Jiter;

use super::{Json, Parsed};
use crate::fault::{Result, fault};
use crate::value::{Input, Value};

const BASE64: GeneralPurpose =
    GeneralPurpose::new(&base64::alphabet::STANDARD, GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true));

/// Where a string that was just read is.
pub enum FoundString {
    InText(usize, usize),
    Unescaped,
    Broken(usize, usize),
}

/// What a string is there for, which says what must stand around it.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Value,
    FirstKey,
    LaterKey,
}

impl<'a> Json<'a> {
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
            Err(error) => return self.pass_broken_string(role).map(Some).ok_or_else(|| self.invalid(error)),
        };
        self.at += parser.current_index();
        Ok(found)
    }

    /// Half of a surrogate pair is valid JSON, and a fault only in a value that the model reads. The parser stops at
    /// one, so a copy is parsed in which `\uD800` has become `\u0800`.
    #[cold]
    fn pass_broken_string(&mut self, role: Role) -> Option<FoundString> {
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
            FoundString::Broken(start, end) => Value::BrokenStr(&self.text[start..end]),
        }
    }

    /// Passes `{"b64": "..."}` and keeps its text in `unescaped`. Any other object is left where it is.
    pub(super) fn pass_base64(&mut self) -> Result<bool> {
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
