//! JSON text, read as it streams past. It also takes a byte order mark, and the bare `NaN` that Python sends.

mod numbers;
mod strings;

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, LinePosition, Peek};

pub use self::numbers::flat_integers;
use self::numbers::{bare_integer, plain_integer};
use self::strings::Role;
use crate::fault::{Fault, Result, fatal};
use crate::input::Input;
use crate::owned::OwnedValue;
use crate::value::Value;

/// Bounds the stack, however high `max_nesting` is set.
const MAX_DEPTH: usize = 500;

type Parsed<T> = std::result::Result<T, JiterError>;

pub struct Json<'a> {
    text: &'a str,
    /// The next byte to read.
    pub at: usize,
    /// If it were as wide as `at`, a mark would load both at once: a store-forwarding stall, after a write to one.
    depth: u32,
    max_nesting: usize,
    /// The last string, if it had escapes.
    unescaped: String,
    /// Whether `{"b64": "..."}` is a string, as for TF Serving.
    pub takes_base64: bool,
}

#[derive(Clone, Copy)]
pub struct Mark {
    at: usize,
    depth: u32,
}

impl<'a> Json<'a> {
    pub fn from_bytes(bytes: &'a [u8], max_nesting: usize) -> Result<Self> {
        match simdutf8::compat::from_utf8(bytes) {
            Ok(text) => Ok(Self::new(text.strip_prefix('\u{feff}').unwrap_or(text), max_nesting)),
            Err(error) => fatal!("json_not_utf8", error.valid_up_to()),
        }
    }

    pub fn new(text: &'a str, max_nesting: usize) -> Self {
        Self { text, at: 0, depth: 0, max_nesting, unescaped: String::new(), takes_base64: false }
    }

    /// Another reader of this text, at `mark`, for which base64 means nothing.
    pub fn fork_without_base64(&self, mark: &Mark) -> Self {
        Self { at: mark.at, depth: mark.depth, ..Self::new(self.text, self.max_nesting) }
    }

    /// As `fork_without_base64`, but it reads base64 as this one does.
    pub fn fork(&self, mark: &Mark) -> Self {
        Self { takes_base64: self.takes_base64, ..self.fork_without_base64(mark) }
    }

    /// Only spaces may be left.
    pub fn finish(&mut self) -> Result<()> {
        self.parse(Jiter::finish)
    }

    /// Whether the whole text is JSON. It ends at the text's end.
    pub fn check(&mut self) -> Result<()> {
        self.rewind(&Mark { at: 0, depth: 0 });
        self.skip().and_then(|()| self.finish())
    }

    #[inline(always)]
    pub fn peek(&mut self) -> Result<Peek> {
        self.parse(Jiter::peek)
    }

    /// The value here, with all that it holds, but with no more than `room` values in all.
    ///
    /// The value of a key `raw.0` at depth `raw.1` is left as the bytes of its JSON, unless it is null.
    pub fn tree(&mut self, raw: Option<(&str, usize)>, room: &mut usize) -> Result<OwnedValue> {
        let mut tree = OwnedValue::from(self.value()?);
        // Python takes quadratic time to make a long integer, so each of its digits counts.
        let cost = if let OwnedValue::BigInt(digits) = &tree { digits.len() } else { 1 };
        *room = room.checked_sub(cost).map_or_else(|| fatal!("json_too_large"), Ok)?;
        match &mut tree {
            OwnedValue::List(items) => {
                while self.item(items.len())? {
                    items.push(self.tree(raw, room)?);
                }
            }
            OwnedValue::Object(entries) => {
                while let Some(key) = self.key(entries.len())?.map(OwnedValue::from) {
                    let is_raw = matches!(&key, OwnedValue::Str(name) if raw == Some((name, self.depth as usize)));
                    let value = if is_raw && self.peek()? != Peek::Null {
                        OwnedValue::Bytes(self.raw_value()?.into())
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

    /// Consumes the value here, and returns its JSON as it was sent.
    pub fn raw_value(&mut self) -> Result<&'a [u8]> {
        self.peek()?;
        let start = self.at;
        self.skip().map(|()| &self.text.as_bytes()[start..self.at])
    }

    #[inline(always)]
    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.at..]
    }

    /// One step of a parser that starts here. It cannot be moved, but a new one costs nothing.
    #[inline(always)]
    fn parse<T>(&mut self, step: impl FnOnce(&mut Jiter<'a>) -> Parsed<T>) -> Result<T> {
        let mut parser = Jiter::new(self.rest()).with_allow_inf_nan();
        let found = step(&mut parser).map_err(|error| self.invalid(error))?;
        self.at += parser.current_index();
        Ok(found)
    }

    #[cold]
    fn invalid(&self, error: JiterError) -> Box<Fault> {
        let LinePosition { line, column } = LinePosition::find(self.text.as_bytes(), self.at + error.index);
        let cause = match error.error_type {
            JiterErrorType::JsonError(JsonErrorType::TrailingCharacters) => "a second value follows the first".into(),
            JiterErrorType::JsonError(JsonErrorType::NumberOutOfRange) => "a number has too many digits".into(),
            JiterErrorType::JsonError(other) => other.to_string().replace("EOF", "it ends"),
            JiterErrorType::WrongType { .. } => "expected value".into(),
        };
        Fault::new("json_syntax", vec![OwnedValue::Str(cause), line.into(), column.into()], true)
    }

    #[inline(always)]
    fn enter(&mut self) -> Result<()> {
        self.depth += 1;
        match self.depth as usize {
            depth if depth > self.max_nesting => fatal!("max_nesting", depth, self.max_nesting),
            depth if depth > MAX_DEPTH => fatal!("json_too_deep"),
            _ => Ok(()),
        }
    }

    fn skip_nested(&mut self, peek: Peek) -> Result<()> {
        if peek == Peek::Array && self.try_integers(|_| true) {
            return Ok(());
        }
        let mut index = 0;
        while if peek == Peek::Array { self.item(index)? } else { self.key(index)?.is_some() } {
            self.skip()?;
            index += 1;
        }
        Ok(())
    }
}

/// For two slices of one length. Most keys are so short that a call of `memcmp` costs more than the comparison.
#[inline(always)]
fn same(one: &[u8], other: &[u8]) -> bool {
    match one.len() {
        4..8 => one.first_chunk::<4>() == other.first_chunk() && one.last_chunk::<4>() == other.last_chunk(),
        8..=16 => one.first_chunk::<8>() == other.first_chunk() && one.last_chunk::<8>() == other.last_chunk(),
        _ => one == other,
    }
}

impl Input for Json<'_> {
    type Mark = Mark;

    #[inline(always)]
    fn value(&mut self) -> Result<Value<'_>> {
        let peek = self.peek()?;
        if let Some(number) = self.try_number(peek) {
            return Ok(number);
        }
        match peek {
            Peek::String => {
                if let Some(string) = self.try_plain_string() {
                    return Ok(Value::Str(string));
                }
                let found = self.find_string(Role::Value, |parser| parser.known_str().map(Some))?;
                Ok(found.map_or(Value::Null, |found| self.string(found)))
            }
            Peek::Array => Ok(Value::List),
            Peek::Object if self.takes_base64 && self.try_base64()? => Ok(Value::Str(&self.unescaped)),
            Peek::Object => Ok(Value::Object),
            Peek::Null => self.parse(Jiter::known_null).map(|()| Value::Null),
            peek @ (Peek::True | Peek::False) => self.parse(|parser| parser.known_bool(peek)).map(Value::Bool),
            peek => self.number(peek),
        }
    }

    #[inline(always)]
    fn item(&mut self, index: usize) -> Result<bool> {
        if index == 0 {
            self.enter()?;
        }
        let is_item =
            self.parse(|parser| if index == 0 { parser.next_array() } else { parser.array_step() })?.is_some();
        self.depth -= u32::from(!is_item);
        Ok(is_item)
    }

    #[inline(always)]
    fn key(&mut self, index: usize) -> Result<Option<Value<'_>>> {
        if index == 0 {
            self.peek()?;
            self.enter()?;
        } else if self.rest().starts_with(b"}") {
            (self.at, self.depth) = (self.at + 1, self.depth - 1);
            return Ok(None);
        }
        let role = if index == 0 { Role::FirstKey } else { Role::LaterKey };
        let found =
            self.find_string(role, |parser| if index == 0 { parser.known_object() } else { parser.next_key() })?;
        self.depth -= u32::from(found.is_none());
        Ok(found.map(|found| self.string(found)))
    }

    #[inline(always)]
    fn try_key(&mut self, index: usize, key: &[u8]) -> Result<bool> {
        let rest = match (index, self.rest()) {
            (0, [b'{', rest @ ..]) | (1.., [b',', b' ', rest @ ..] | [b',', rest @ ..]) => rest,
            _ => return Ok(false),
        };
        let Some((_, after)) = rest.split_at_checked(key.len()).filter(|(sent, _)| same(sent, key)) else {
            return Ok(false);
        };
        self.at = self.text.len() - after.len();
        if index == 0 { self.enter().map(|()| true) } else { Ok(true) }
    }

    #[inline(always)]
    fn try_integer<T>(&mut self, take: impl FnOnce(i128) -> Option<T>) -> Option<T> {
        let rest = self.rest();
        let (integer, after) = bare_integer(rest.strip_prefix(b" ").unwrap_or(rest))?;
        let taken = matches!(after, [b',' | b'}' | b']', ..]).then(|| take(integer))??;
        self.at = self.text.len() - after.len();
        Some(taken)
    }

    #[inline(always)]
    fn try_integers(&mut self, mut take: impl FnMut(i128) -> bool) -> bool {
        let mut rest = &self.rest()[1..];
        while (self.depth as usize) < self.max_nesting.min(MAX_DEPTH)
            && let Some((integer, after)) = plain_integer(rest)
            && take(integer)
        {
            match after {
                [b',', b' ', more @ ..] | [b',', more @ ..] => rest = more,
                [b']', more @ ..] => {
                    self.at = self.text.len() - more.len();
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
            Peek::Null | Peek::True | Peek::False => self.parse(Jiter::next_skip),
            peek if self.try_number(peek).is_some() => Ok(()),
            peek => self.parse(|parser| parser.known_number_bytes(peek).map(drop)),
        }
    }

    fn remaining_ratio(&self, mark: &Mark) -> usize {
        self.rest().len() / (self.at - mark.at)
    }

    #[inline(always)]
    fn mark(&self) -> Mark {
        Mark { at: self.at, depth: self.depth }
    }

    fn rewind(&mut self, mark: &Mark) {
        (self.at, self.depth) = (mark.at, mark.depth);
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
    fn the_fast_paths_take_and_refuse_what_the_parser_does() {
        let ends = ["\"", "é\"", "\\n\"", "\\x\"", "\n\"", ""];
        let strings = (0..75).flat_map(|length| ends.map(|end| format!("\"{}{end}", "a".repeat(length))));
        let numbers = ["0.1", "-0.0", "1.", "1.-5", "01.5", "2.5e3", "2.5e", "0.12345678901234", "0.123456789012345"];
        for start in strings.chain(numbers.map(String::from)) {
            for text in [format!("{start},        "), start] {
                let (mut ours, mut parser) = (Json::new(&text, 3), Jiter::new(text.as_bytes()));
                let expected = if text.starts_with('"') {
                    parser.next_str().ok().map(Value::Str)
                } else {
                    parser.next_float().ok().map(|number| Value::Float(number, crate::floats::Width::Double))
                };
                let (found, expected) = (format!("{:?}", ours.value().ok()), format!("{expected:?}"));
                assert_eq!(found, expected, "{text}");
                assert!(found == "None" || ours.at == parser.current_index(), "{text}");
            }
        }
    }

    #[test]
    fn a_list_of_numbers_is_skipped_only_if_the_parser_takes_it() {
        let marks = ["", "0", "1", "-", ".", ",", " ", "e", "[", "]", "\""];
        let list = "[10.0, -205,0,30, 4.0,7]";
        for change in marks.iter().flat_map(|one| marks.map(|other| format!("{one}{other}"))) {
            for (start, end) in (0..list.len()).flat_map(|at| [(at, at), (at, at + 1)]) {
                let text = format!("{}{change}{}", &list[..start], &list[end..]);
                let mut parser = Jiter::new(text.as_bytes());
                let expected = parser.next_skip().and_then(|()| parser.finish());
                assert_eq!(verdict(&text).is_ok(), expected.is_ok(), "{text}");
            }
        }
    }

    #[test]
    fn nesting_is_counted_in_what_is_skipped() {
        assert_eq!(verdict(r#"[{"a": ["[[[["]}, []]"#), Ok(()));
        assert_eq!(verdict(r#"[{"a": [[]]}]"#), Err("max_nesting"));
    }
}
