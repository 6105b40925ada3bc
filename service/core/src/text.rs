//! Cleaning and tokenising strings, exactly as Python 3.11 does with Unicode 14.
//!
//! A stored model's vocabulary depends on these rules, so they follow pinned tables and not the compiler's. Every
//! step takes time in proportion to the text.

use std::borrow::Cow;
use std::ops::Range;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyString;
use unicode_general_category::{GeneralCategory as Category, get_general_category};
use unicode_normalization::{IsNormalized, UnicodeNormalization, is_nfc_quick};

/// The punctuation that may stand inside a word, which Unicode's case rules pass over.
const MID_WORD: &str =
    "'.:\u{b7}\u{387}\u{55f}\u{5f4}\u{2018}\u{2019}\u{2024}\u{2027}\u{fe13}\u{fe52}\u{fe55}\u{ff07}\u{ff0e}\u{ff1a}";

/// Python counts the four ASCII separators as spaces too.
fn is_space(character: char) -> bool {
    character.is_whitespace() || ('\u{1c}'..='\u{1f}').contains(&character)
}

pub fn strip(text: &str) -> &str {
    text.trim_matches(is_space)
}

pub fn compose(text: &str) -> Cow<'_, str> {
    if text.is_ascii() || is_nfc_quick(text.chars()) == IsNormalized::Yes {
        text.into()
    } else {
        text.nfc().collect::<String>().into()
    }
}

pub fn push_lower(text: &str, out: &mut String) {
    if text.is_ascii() {
        let start = out.len();
        out.push_str(text);
        out[start..].make_ascii_lowercase();
        return;
    }
    for (at, character) in text.char_indices() {
        match character {
            '\0'..='\x7f' => out.push(character.to_ascii_lowercase()),
            'Σ' if reaches_cased(text[..at].chars().rev()) && !reaches_cased(text[at..].chars().skip(1)) => {
                out.push('ς')
            }
            _ if get_general_category(character) == Category::Unassigned => out.push(character),
            _ => out.extend(character.to_lowercase()),
        }
    }
}

/// Whether the nearest character that case rules do not ignore has a case. This finds a word's final sigma.
fn reaches_cased(characters: impl Iterator<Item = char>) -> bool {
    use Category::*;
    for character in characters.filter(|character| !MID_WORD.contains(*character)) {
        match get_general_category(character) {
            NonspacingMark | EnclosingMark | Format | ModifierLetter | ModifierSymbol => {}
            UppercaseLetter | LowercaseLetter | TitlecaseLetter => return true,
            Unassigned => return false,
            _ => return character.is_lowercase() || character.is_uppercase(),
        }
    }
    false
}

fn is_in_word(character: char) -> bool {
    use Category::*;
    character.is_ascii_alphanumeric()
        || !character.is_ascii()
            && matches!(
                get_general_category(character),
                UppercaseLetter
                    | LowercaseLetter
                    | TitlecaseLetter
                    | ModifierLetter
                    | OtherLetter
                    | NonspacingMark
                    | SpacingMark
                    | EnclosingMark
                    | DecimalNumber
                    | LetterNumber
                    | OtherNumber
            )
}

/// Thai, Lao, Myanmar, Khmer, kana and Han, which are written with no spaces between words.
fn is_unspaced(character: char) -> bool {
    matches!(
        u32::from(character),
        0xe00..=0xeff
            | 0x1000..=0x109f
            | 0x1780..=0x17ff
            | 0x3005..=0x3007
            | 0x3040..=0x30ff
            | 0x31f0..=0x31ff
            | 0x3400..=0x9fff
            | 0xf900..=0xfaff
            | 0xff66..=0xff9f
            | 0x20000..=0x3ffff
    )
}

fn is_mark(character: char) -> bool {
    matches!(
        get_general_category(character),
        Category::NonspacingMark | Category::SpacingMark | Category::EnclosingMark
    )
}

/// A model file names its rule, so a rule never changes.
#[derive(Clone, Copy)]
pub enum Tokeniser {
    /// A token is a run of letters, marks and numbers, or one other character but a space.
    Words1,
    /// The same, but a character of a script without spaces is a token, with the marks that follow it.
    Words2,
    /// The default of Keras' `TextVectorization`, which knows only ASCII's letter case, punctuation and spaces.
    Keras,
}

impl Tokeniser {
    fn push_standardised(self, text: &str, out: &mut String) {
        match self {
            Self::Keras => out
                .extend(text.chars().filter(|each| !each.is_ascii_punctuation()).map(|each| each.to_ascii_lowercase())),
            _ => push_lower(&compose(text), out),
        }
    }

    fn separates(self, character: char) -> bool {
        match self {
            Self::Keras => matches!(character, ' ' | '\t'..='\r'),
            _ => is_space(character),
        }
    }

    fn is_in_word(self, character: char) -> bool {
        match self {
            Self::Keras => !self.separates(character),
            _ => is_in_word(character),
        }
    }

    fn joins(self, first: char, next: char) -> bool {
        match self {
            Self::Words2 if is_unspaced(first) || is_unspaced(next) => is_mark(next),
            _ => self.is_in_word(next),
        }
    }
}

impl FromPyObject<'_, '_> for Tokeniser {
    type Error = PyErr;

    fn extract(name: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        match name.extract()? {
            "words-1" => Ok(Self::Words1),
            "words-2" => Ok(Self::Words2),
            "keras" => Ok(Self::Keras),
            other => Err(PyValueError::new_err(format!("no tokeniser {other}"))),
        }
    }
}

/// The text is added to `out` as the rule standardises it, and the tokens are ranges of `out`.
pub fn words<'a>(text: &str, rule: Tokeniser, out: &'a mut String) -> impl Iterator<Item = Range<usize>> + use<'a> {
    let base = out.len();
    rule.push_standardised(text, out);
    let mut characters = out[base..].char_indices().peekable();
    std::iter::from_fn(move || {
        let (start, first) = characters.find(|(_, character)| !rule.separates(*character))?;
        let mut end = start + first.len_utf8();
        if rule.is_in_word(first) {
            while let Some((at, next)) = characters.next_if(|(_, character)| rule.joins(first, *character)) {
                end = at + next.len_utf8();
            }
        }
        Some(base + start..base + end)
    })
}

#[pyfunction]
pub fn normalise(text: Bound<'_, PyString>) -> Bound<'_, PyString> {
    match text.to_str().map(compose) {
        Ok(Cow::Owned(composed)) => PyString::new(text.py(), &composed),
        _ => text.clone(),
    }
}

#[pyfunction]
#[pyo3(signature = (text, tokeniser=Tokeniser::Words1))]
pub fn tokenise(text: &str, tokeniser: Tokeniser) -> Vec<String> {
    let mut lowered = String::new();
    let tokens: Vec<_> = words(text, tokeniser, &mut lowered).collect();
    tokens.into_iter().map(|token| lowered[token].into()).collect()
}

#[cfg(test)]
mod tests {
    use super::Tokeniser;

    fn tokenise(text: &str) -> Vec<String> {
        super::tokenise(text, Tokeniser::Words1)
    }

    #[test]
    fn second_rule_parts_only_the_scripts_without_spaces() {
        let tokens = super::tokenise("我的iPhone15很好。ดีมาก 좋아요", Tokeniser::Words2);
        assert_eq!(tokens, ["我", "的", "iphone15", "很", "好", "。", "ดี", "ม", "า", "ก", "좋아요"]);
    }

    #[test]
    fn keras_rule_drops_punctuation_and_leaves_all_but_ascii_alone() {
        let tokens = super::tokenise("Don't\u{b}STOP -- ÉTÉ\u{a0}e\u{301}…", Tokeniser::Keras);
        assert_eq!(tokens, ["dont", "stop", "ÉtÉ\u{a0}e\u{301}…"]);
    }

    #[test]
    fn words_stay_whole_and_other_marks_stand_alone() {
        assert_eq!(tokenise("Don't_STOP\u{1f}E\u{301}é!!"), ["don", "'", "t", "_", "stop", "éé", "!", "!"]);
    }

    #[test]
    fn sigma_is_final_only_at_the_end_of_a_word() {
        assert_eq!(tokenise("ΟΔΟΣ Σ ΑΣΑ ΑΣ.Α"), ["οδος", "σ", "ασα", "ασ", ".", "α"]);
    }

    #[test]
    fn letter_that_a_later_unicode_added_is_no_letter() {
        assert_eq!(tokenise("a\u{a7cb}b"), ["a", "\u{a7cb}", "b"]);
    }
}
