//! JSON text, read as it streams past. It also takes a byte order mark, and the bare `NaN` that Python sends.

use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, LinePosition, Peek};

use crate::digits::leading_integer;
use crate::fault::{Fault, Result, fatal, fault};
use crate::value::{Input, Owned, Value, Width};

/// Bounds the stack, however high `max_nesting` is set.
const DEEPEST: usize = 500;
const BASE64: GeneralPurpose =
    GeneralPurpose::new(&base64::alphabet::STANDARD, GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true));

pub struct Json<'a> {
    text: &'a str,
    /// It reads `text` from `base` on, because it cannot be moved in any other way.
    parser: Jiter<'a>,
    base: usize,
    depth: usize,
    max_nesting: usize,
    /// The last string, if it had escapes.
    unescaped: String,
    /// Whether `{"b64": "..."}` is a string, as for TF Serving.
    pub takes_base64: bool,
}

#[derive(Clone, Copy)]
pub struct Mark {
    pub at: usize,
    depth: usize,
}

/// Where a string that was just read is.
enum Found {
    InText(usize, usize),
    Unescaped,
    Broken(usize, usize),
}

/// What a string is there for, which says what must stand around it.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Value,
    FirstKey,
    LaterKey,
}

impl<'a> Json<'a> {
    pub fn from_bytes(bytes: &'a [u8], max_nesting: usize) -> Result<Self> {
        match simdutf8::compat::from_utf8(bytes) {
            Ok(text) => Ok(Self::new(text.strip_prefix('\u{feff}').unwrap_or(text), max_nesting)),
            Err(error) => fatal!("json_not_utf8", error.valid_up_to()),
        }
    }

    pub fn new(text: &'a str, max_nesting: usize) -> Self {
        let parser = Jiter::new(text.as_bytes()).with_allow_inf_nan();
        Self { text, parser, base: 0, depth: 0, max_nesting, unescaped: String::new(), takes_base64: false }
    }

    #[inline(always)]
    pub fn seek(&mut self, at: usize) {
        (self.parser, self.base) = (Jiter::new(&self.text.as_bytes()[at..]).with_allow_inf_nan(), at);
    }

    /// Only spaces may be left.
    pub fn finish(&mut self) -> Result<()> {
        self.parser.finish().map_err(|error| self.invalid(error))
    }

    /// Whether the whole text is JSON. It ends at the text's end.
    pub fn check(&mut self) -> Result<()> {
        self.rewind(&Mark { at: 0, depth: 0 });
        self.skip().and_then(|()| self.finish())
    }

    #[inline(always)]
    pub fn peek(&mut self) -> Result<Peek> {
        self.parser.peek().map_err(|error| self.invalid(error))
    }

    /// The value here, with all that it holds, but with no more than `room` values in all.
    ///
    /// The value of a key `raw.0` at depth `raw.1` is left as the bytes of its JSON, unless it is null.
    pub fn tree(&mut self, raw: Option<(&str, usize)>, room: &mut usize) -> Result<Owned> {
        let mut tree = Owned::from(self.value()?);
        // Python takes quadratic time to make a long integer, so each of its digits counts.
        let cost = if let Owned::BigInt(digits) = &tree { digits.len() } else { 1 };
        *room = room.checked_sub(cost).map_or_else(|| fatal!("json_too_large"), Ok)?;
        match &mut tree {
            Owned::List(items) => {
                while self.item(items.len())? {
                    items.push(self.tree(raw, room)?);
                }
            }
            Owned::Object(entries) => {
                while let Some(key) = self.key(entries.len())?.map(Owned::from) {
                    let is_raw = matches!(&key, Owned::Str(name) if raw == Some((name, self.depth)));
                    let value = if is_raw && self.peek()? != Peek::Null {
                        let start = self.at();
                        self.skip().map(|()| Owned::Bytes(self.text.as_bytes()[start..self.at()].into()))?
                    } else {
                        self.tree(raw, room)?
                    };
                    entries.push((key, value));
                }
            }
            _ => {}
        }
        Ok(tree)
    }

    #[inline(always)]
    fn at(&self) -> usize {
        self.base + self.parser.current_index()
    }

    #[cold]
    fn invalid(&self, error: JiterError) -> Box<Fault> {
        let LinePosition { line, column } = LinePosition::find(self.text.as_bytes(), self.base + error.index);
        let cause = match error.error_type {
            JiterErrorType::JsonError(JsonErrorType::TrailingCharacters) => "a second value follows the first".into(),
            JiterErrorType::JsonError(JsonErrorType::NumberOutOfRange) => "a number has too many digits".into(),
            JiterErrorType::JsonError(other) => other.to_string().replace("EOF", "it ends"),
            JiterErrorType::WrongType { .. } => "expected value".into(),
        };
        Fault::new("json_syntax", vec![Owned::Str(cause), line.into(), column.into()], true)
    }

    #[inline(always)]
    fn enter(&mut self) -> Result<()> {
        self.depth += 1;
        match self.depth {
            depth if depth > self.max_nesting => fatal!("max_nesting", depth, self.max_nesting),
            depth if depth > DEEPEST => fatal!("json_too_deep"),
            _ => Ok(()),
        }
    }

    /// Runs the parser over a string, and notes where it is, so that the parser is free again.
    #[inline(always)]
    fn find_string(
        &mut self,
        role: Role,
        read: impl for<'p> FnOnce(&'p mut Jiter<'a>) -> std::result::Result<Option<&'p str>, JiterError>,
    ) -> Result<Option<Found>> {
        let before = self.at();
        match read(&mut self.parser) {
            Ok(None) => Ok(None),
            Ok(Some(string)) => {
                let start = string.as_ptr().addr().wrapping_sub(self.text.as_ptr().addr());
                if start < self.text.len() {
                    return Ok(Some(Found::InText(start, start + string.len())));
                }
                string.clone_into(&mut self.unescaped);
                Ok(Some(Found::Unescaped))
            }
            Err(error) => self.pass_broken_string(before, role).map(Some).ok_or_else(|| self.invalid(error)),
        }
    }

    /// Half of a surrogate pair is valid JSON, and a fault only in a value that the model reads. The parser stops at
    /// one, so a copy is parsed in which `\uD800` has become `\u0800`.
    #[cold]
    fn pass_broken_string(&mut self, before: usize, role: Role) -> Option<Found> {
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
            self.seek(end + colon);
            Found::Broken(start, end)
        })
    }

    #[inline(always)]
    fn string(&self, found: Found) -> Value<'_> {
        match found {
            Found::InText(start, end) => Value::Str(&self.text[start..end]),
            Found::Unescaped => Value::Str(&self.unescaped),
            Found::Broken(start, end) => Value::BrokenStr(&self.text[start..end]),
        }
    }

    /// Passes a number in one scan, unless it is a rare one: an integer past 64 bits, 0, NaN or not valid.
    #[inline(always)]
    fn pass_number(&mut self, peek: Peek) -> Option<Value<'a>> {
        let rest = (b'-'..=b'9').contains(&peek.into_inner()).then(|| &self.text.as_bytes()[self.at()..])?;
        let (whole, length) = leading_integer(rest)?;
        let is_plain = rest[usize::from(whole < 0)] > b'0';
        let (value, length) = match rest[length..] {
            [b'.', b'0', b',' | b']', ..] if is_plain => {
                (Value::Float(i64::try_from(whole).ok()? as f64, Width::Double), length + 2)
            }
            [b'.' | b'e' | b'E', ..] => return Some(Value::Float(self.parser.known_float(peek).ok()?, Width::Double)),
            _ if is_plain => (Value::Int(whole), length),
            _ => return None,
        };
        self.seek(self.at() + length);
        Some(value)
    }

    fn number(&mut self, peek: Peek) -> Result<Value<'a>> {
        let start = self.at();
        match self.parser.known_number_bytes(peek).map(drop) {
            Ok(()) => {
                let text = &self.text[start..self.at()];
                Ok(if text.bytes().skip(1).all(|digit| digit.is_ascii_digit()) {
                    text.parse().map_or(Value::BigInt(text), Value::Int)
                } else {
                    Value::Float(text.parse().unwrap_or(f64::NAN), Width::Double)
                })
            }
            Err(error) => Err(self.invalid(error)),
        }
    }

    fn skip_nested(&mut self, peek: Peek) -> Result<()> {
        if peek == Peek::Array && self.pass_integers(|_| true) {
            return Ok(());
        }
        let mut index = 0;
        while if peek == Peek::Array { self.item(index)? } else { self.key(index)?.is_some() } {
            self.skip()?;
            index += 1;
        }
        Ok(())
    }

    /// Passes `{"b64": "..."}` and keeps its text in `unescaped`. Any other object is left where it is.
    fn pass_base64(&mut self) -> Result<bool> {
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

/// The digits that `text` starts with, if JSON allows them and they are not `-0`, and the text after them.
#[inline(always)]
fn bare_integer(text: &[u8]) -> Option<(i128, &[u8])> {
    let (whole, length) = leading_integer(text)?;
    (text[usize::from(text[0] == b'-')] != b'0' || length == 1).then(|| (whole, &text[length..]))
}

/// As `bare_integer`, but also for `12.0` and `"12"`.
#[inline(always)]
fn plain_integer(text: &[u8]) -> Option<(i128, &[u8])> {
    let (is_quoted, text) = text.strip_prefix(b"\"").map_or((false, text), |inside| (true, inside));
    match bare_integer(text)? {
        (whole, after) if is_quoted => Some((whole, after.strip_prefix(b"\"")?)),
        (whole, [b'.', b'0', after @ ..]) => (whole.abs() < Width::Double.exact_below() as i128).then_some((whole, after)),
        bare => Some(bare),
    }
}

impl Input for Json<'_> {
    type Mark = Mark;

    #[inline(always)]
    fn value(&mut self) -> Result<Value<'_>> {
        let peek = self.peek()?;
        if let Some(number) = self.pass_number(peek) {
            return Ok(number);
        }
        match peek {
            Peek::String => {
                let found = self.find_string(Role::Value, |parser| parser.known_str().map(Some))?;
                Ok(found.map_or(Value::Null, |found| self.string(found)))
            }
            Peek::Array => Ok(Value::List),
            Peek::Object if self.takes_base64 && self.pass_base64()? => Ok(Value::Str(&self.unescaped)),
            Peek::Object => Ok(Value::Object),
            Peek::Null => self.parser.known_null().map(|()| Value::Null).map_err(|error| self.invalid(error)),
            peek @ (Peek::True | Peek::False) => {
                self.parser.known_bool(peek).map(Value::Bool).map_err(|error| self.invalid(error))
            }
            peek => self.number(peek),
        }
    }

    #[inline(always)]
    fn item(&mut self, index: usize) -> Result<bool> {
        let next = if index == 0 { self.enter().map(|()| self.parser.next_array())? } else { self.parser.array_step() };
        let is_item = next.map_err(|error| self.invalid(error))?.is_some();
        self.depth -= usize::from(!is_item);
        Ok(is_item)
    }

    #[inline(always)]
    fn key(&mut self, index: usize) -> Result<Option<Value<'_>>> {
        if index == 0 {
            self.peek()?;
            self.enter()?;
        }
        let role = if index == 0 { Role::FirstKey } else { Role::LaterKey };
        let found =
            self.find_string(role, |parser| if index == 0 { parser.known_object() } else { parser.next_key() })?;
        self.depth -= usize::from(found.is_none());
        Ok(found.map(|found| self.string(found)))
    }

    #[inline(always)]
    fn pass_key(&mut self, index: usize, key: &[u8]) -> Result<bool> {
        let rest = match (index, &self.text.as_bytes()[self.at()..]) {
            (0, [b'{', rest @ ..]) | (1.., [b',', b' ', rest @ ..] | [b',', rest @ ..]) => rest,
            _ => return Ok(false),
        };
        let Some(after) = rest.strip_prefix(key) else { return Ok(false) };
        self.seek(self.text.len() - after.len());
        if index == 0 { self.enter().map(|()| true) } else { Ok(true) }
    }

    #[inline(always)]
    fn pass_integer<T>(&mut self, take: impl FnOnce(i128) -> Option<T>) -> Option<T> {
        let rest = &self.text.as_bytes()[self.at()..];
        let (whole, after) = bare_integer(rest.strip_prefix(b" ").unwrap_or(rest))?;
        let taken = matches!(after, [b',' | b'}' | b']', ..]).then(|| take(whole))??;
        self.seek(self.text.len() - after.len());
        Some(taken)
    }

    #[inline(always)]
    fn pass_integers(&mut self, mut take: impl FnMut(i128) -> bool) -> bool {
        let mut rest = &self.text.as_bytes()[self.at() + 1..];
        while self.depth < self.max_nesting.min(DEEPEST)
            && let Some((whole, after)) = plain_integer(rest)
            && take(whole)
        {
            match after {
                [b',', b' ', more @ ..] | [b',', more @ ..] => rest = more,
                [b']', more @ ..] => {
                    self.seek(self.text.len() - more.len());
                    return true;
                }
                _ => break,
            }
        }
        false
    }

    #[inline(always)]
    fn is_object(&mut self) -> Result<bool> {
        Ok(self.peek()? == Peek::Object)
    }

    #[inline(always)]
    fn skip(&mut self) -> Result<()> {
        match self.peek()? {
            peek @ (Peek::Array | Peek::Object) => self.skip_nested(peek),
            Peek::String => self.find_string(Role::Value, |parser| parser.known_bytes().map(|_| None)).map(drop),
            Peek::Null | Peek::True | Peek::False => self.parser.next_skip().map_err(|error| self.invalid(error)),
            peek if self.pass_number(peek).is_some() => Ok(()),
            peek => self.parser.known_number_bytes(peek).map(drop).map_err(|error| self.invalid(error)),
        }
    }

    #[inline(always)]
    fn mark(&self) -> Mark {
        Mark { at: self.at(), depth: self.depth }
    }

    fn rewind(&mut self, mark: &Mark) {
        self.seek(mark.at);
        self.depth = mark.depth;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(text: &str) -> std::result::Result<(), &'static str> {
        Json::new(text, 3).check().map_err(|fault| fault.code)
    }

    #[test]
    fn half_a_surrogate_pair_is_valid_json_but_a_bad_escape_is_not() {
        assert_eq!(verdict(r#"{"\ud800": "\"\udc00", "a\uD800b" : [1]}"#), Ok(()));
        for text in [r#"["\ud800\x"]"#, r#"{"a": 1 "\ud800": 2}"#, r#"{"\ud800" x: 2}"#, r#"["\ud800"#, r#"["\ud8"]"#] {
            assert_eq!(verdict(text), Err("json_syntax"), "{text}");
        }
    }

    #[test]
    fn nesting_is_counted_in_what_is_skipped() {
        assert_eq!(verdict(r#"[{"a": ["[[[["]}, []]"#), Ok(()));
        assert_eq!(verdict(r#"[{"a": [[]]}]"#), Err("max_nesting"));
    }
}
