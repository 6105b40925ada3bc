//! Lines of a CSV file cut into columns, as Python's strict `csv` reader would cut them, with no object for a cell.
//!
//! This only accepts. What it declines goes to that reader, which follows a record across lines or words the error.

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;

use crate::catch_panic;
use crate::sources::arrays::Array;

/// A column's cells one after another, and where each ends.
type TextColumn = (Vec<u8>, Vec<usize>);

#[derive(Clone, Copy)]
struct Dialect<'a> {
    delimiter: &'a str,
    quotes: bool,
}

impl Dialect<'_> {
    /// A search for one character starts much sooner than a search for a string.
    fn find(self, line: &str) -> Option<usize> {
        let starts = line.match_indices(self.delimiter.chars().next()?);
        starts.map(|(at, _)| at).find(|at| line[*at..].starts_with(self.delimiter))
    }
}

/// Adds the cell at the start of `line` to `out`, and returns what follows it.
fn take_cell<'a>(line: &'a str, dialect: Dialect<'_>, out: &mut Vec<u8>) -> Option<&'a str> {
    let line = line.trim_start_matches(' ');
    let Some(mut rest) = line.strip_prefix('"').filter(|_| dialect.quotes) else {
        let (cell, rest) = line.split_at(dialect.find(line).unwrap_or(line.len()));
        out.extend(cell.as_bytes());
        return Some(rest);
    };
    loop {
        let (part, after) = rest.split_once('"')?;
        out.extend(part.as_bytes());
        let Some(more) = after.strip_prefix('"') else { return Some(after) };
        out.push(b'"');
        rest = more;
    }
}

fn split(lines: &[impl AsRef<str>], dialect: Dialect<'_>) -> Option<Vec<TextColumn>> {
    let mut columns = Vec::new();
    for (row, line) in lines.iter().enumerate() {
        let (mut rest, mut width) = (line.as_ref().trim_end_matches(['\r', '\n']), 0);
        loop {
            if row == 0 {
                columns.push((Vec::new(), vec![0]));
            }
            let (bytes, bounds) = columns.get_mut(width)?;
            rest = take_cell(rest, dialect, bytes)?;
            bounds.push(bytes.len());
            width += 1;
            if rest.is_empty() {
                break;
            }
            rest = rest.strip_prefix(dialect.delimiter)?;
        }
        if width < columns.len() {
            return None;
        }
    }
    Some(columns)
}

#[pyfunction]
pub fn split_lines(lines: Bound<'_, PyAny>, delimiter: &str, quotes: bool) -> PyResult<Vec<Array>> {
    catch_panic(|| {
        let columns =
            lines.extract::<Vec<PyBackedStr>>().ok().and_then(|lines| split(&lines, Dialect { delimiter, quotes }));
        Ok(columns.into_iter().flatten().map(|(bytes, bounds)| Array::of_text(lines.py(), &bytes, bounds)).collect())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const CSV: Dialect<'_> = Dialect { delimiter: ",", quotes: true };

    #[test]
    fn a_long_delimiter_is_found_whole_and_quotes_may_be_text() {
        let columns = split(&["\"a: b::c"], Dialect { delimiter: "::", quotes: false });
        assert_eq!(columns, Some(vec![(b"\"a: b".to_vec(), vec![0, 5]), (b"c".to_vec(), vec![0, 1])]));
    }

    #[test]
    fn quotes_are_undone_and_spaces_before_a_cell_go() {
        let columns = split(&["a\"b, \"c,\"\"d\"\r\n", "\"\","], CSV);
        assert_eq!(columns, Some(vec![(b"a\"b".to_vec(), vec![0, 3, 3]), (b"c,\"d".to_vec(), vec![0, 4, 4])]));
    }

    #[test]
    fn only_whole_records_of_one_width_are_taken() {
        for second in ["a", "a,b,c", "a,\"b\n", "\"a\" ,b", "\"a\"b,c"] {
            assert_eq!(split(&["a,b", second], CSV), None, "{second}");
        }
    }
}
