//! Writing a value that was sent as strict JSON, on one line.

use std::io::Write;

use jiter::JsonWriter;

use crate::fault::Result;
use crate::floats::Width;
use crate::input::Input;
use crate::owned::OwnedValue;
use crate::sources::json::Json;
use crate::value::Value;

/// The value here, encoded again. JSON has no NaN, so that becomes null, which means the same to every reader of ours.
///
/// A narrow float is spelt as its sender wrote it, unless it must be `exact`, as for a feature of a wider type.
pub fn reencode(input: &mut impl Input, exact: bool, out: &mut Vec<u8>) -> Result<()> {
    let mut index = 0;
    match input.value()? {
        Value::List => {
            out.push(b'[');
            while input.item(index)? {
                out.extend((index > 0).then_some(b','));
                reencode(input, exact, out)?;
                index += 1;
            }
            out.push(b']');
        }
        Value::Object => {
            out.push(b'{');
            while let Some(key) = input.key(index)? {
                out.extend((index > 0).then_some(b','));
                write_scalar(key, out);
                out.push(b':');
                reencode(input, exact, out)?;
                index += 1;
            }
            out.push(b'}');
        }
        Value::Float(number, _) if exact => write_scalar(Value::Float(number, Width::Double), out),
        scalar => write_scalar(scalar, out),
    }
    Ok(())
}

pub fn write_scalar(value: Value<'_>, out: &mut Vec<u8>) {
    match value {
        Value::BigInt(literal) | Value::InvalidStr(literal) => return out.extend_from_slice(literal.as_bytes()),
        Value::Int(integer) => return write!(out, "{integer}").expect("a value fits in memory"),
        _ => {}
    }
    let mut writer = JsonWriter::new(out);
    let written = match value {
        Value::Str(text) => writer.write_str(text),
        Value::Bool(flag) => writer.write_bool(flag),
        _ => match value.into() {
            OwnedValue::Float(number) if number.is_finite() => writer.write_f64(number),
            _ => writer.write_null(),
        },
    };
    written.expect("a value fits in memory");
    writer.finish();
}

/// The value here, byte for byte, unless it may hold a line break, NaN, Infinity or a string in base64.
pub fn copy_or_reencode(json: &mut Json<'_>, out: &mut Vec<u8>) -> Result<()> {
    let (start, sent) = (json.mark(), json.raw_value()?);
    let is_odd = |found, byte: &u8| found | matches!(byte, b'\n' | b'\r' | b'N' | b'I' | b'{');
    if sent[0] != b'"' && sent.iter().fold(false, is_odd) {
        // A field that no feature has was never decoded, so its base64 may be anything.
        let before = out.len();
        return reencode(&mut json.fork(&start), false, out).or_else(|_| {
            out.truncate(before);
            reencode(&mut json.fork_without_base64(&start), false, out)
        });
    }
    out.extend_from_slice(sent);
    Ok(())
}
