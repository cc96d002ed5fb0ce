//! Finds secrets in text that somebody else wrote, also where they are escaped, in base64 or cut short.

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use memchr::{memchr2, memchr3, memmem};

pub const HIDDEN: &str = "[hidden]";
/// A shorter secret turns up inside other words by chance, so it counts only as a word of its own.
const LEAST_TELLING: usize = 8;
/// So much of a secret's start counts as the secret.
const TELLING_START: usize = 16;
/// Of one secret: itself, and three in each of two alphabets of base64.
const MAX_SPELLINGS: usize = 7;
const MAX_PARTS: usize = 4;
const LONGEST_ESCAPE: usize = 8;
/// How far a text must go on past a cut, for a secret that lies across the cut to be found.
pub const LOOK_AHEAD: usize = TELLING_START * LONGEST_ESCAPE;

#[derive(Clone, Default)]
pub struct Mask {
    /// All the spellings together, as a broadcast makes a mask for each request.
    bytes: Vec<u8>,
    spellings: Vec<Range<usize>>,
}

fn code_point(digits: &[u8], radix: u32) -> Option<char> {
    char::from_u32(u32::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()?)
}

fn entity(name: &[u8]) -> Option<char> {
    match name {
        b"amp" => Some('&'),
        b"lt" => Some('<'),
        b"gt" => Some('>'),
        b"quot" => Some('"'),
        b"apos" => Some('\''),
        [b'#', b'x' | b'X', digits @ ..] => code_point(digits, 16),
        [b'#', digits @ ..] => code_point(digits, 10),
        _ => None,
    }
}

/// Appends what the escape of a URL, JSON or HTML at the start of `text` stands for, and returns its length.
fn read_escape(text: &[u8], plain: &mut Vec<u8>) -> Option<usize> {
    let (character, length) = match text {
        [b'%', rest @ ..] => {
            plain.push(code_point(rest.get(..2)?, 16)? as u8);
            return Some(3);
        }
        [b'\\', b'u', rest @ ..] => (code_point(rest.get(..4)?, 16)?, 6),
        [b'\\', byte, ..] if byte.is_ascii_punctuation() => (char::from(*byte), 2),
        [b'&', rest @ ..] => {
            let end = rest.iter().take(LONGEST_ESCAPE - 1).position(|byte| *byte == b';')?;
            (entity(&rest[..end])?, end + 2)
        }
        _ => return None,
    };
    plain.extend(character.encode_utf8(&mut [0; 4]).bytes());
    Some(length)
}

/// With the place in `text` of each byte, and of the end. Decoders do not give those.
fn unescaped(text: &[u8]) -> (Vec<u8>, Vec<usize>) {
    let (mut plain, mut places, mut at) = (Vec::new(), Vec::new(), 0);
    while at < text.len() {
        let length = read_escape(&text[at..], &mut plain).unwrap_or_else(|| {
            plain.push(text[at]);
            1
        });
        places.resize(plain.len(), at);
        at += length;
    }
    places.push(at);
    (plain, places)
}

impl Mask {
    pub fn add(&mut self, secret: &[u8]) {
        self.spellings.reserve(MAX_SPELLINGS);
        self.bytes.reserve(MAX_SPELLINGS * secret.len() * 4 / 3);
        self.add_spelling(secret);
        // Base64 has three spellings, by how many bytes come before. The digits shared with neighbours are left off.
        let (after_two, mut digits) = ([&[0; 2], secret].concat(), String::new());
        for before in 0..3 {
            let shifted = &after_two[2 - before..];
            let own_digits = (before * 4).div_ceil(3)..shifted.len() * 4 / 3;
            for engine in [&STANDARD_NO_PAD, &URL_SAFE_NO_PAD].into_iter().filter(|_| own_digits.len() >= LEAST_TELLING)
            {
                digits.clear();
                engine.encode_string(shifted, &mut digits);
                let own = &digits.as_bytes()[own_digits.clone()];
                self.add_spelling(own);
                // The alphabets differ only in these.
                if memchr2(b'+', b'/', own).is_none() {
                    break;
                }
            }
        }
    }

    fn add_spelling(&mut self, spelling: &[u8]) {
        self.spellings.extend((!spelling.is_empty()).then(|| self.bytes.len()..self.bytes.len() + spelling.len()));
        self.bytes.extend(spelling);
    }

    /// A header's value may be a scheme and a secret, or cookies, and be quoted in part.
    pub fn add_header(&mut self, value: &[u8]) {
        self.add(value);
        let parts = value.split(|byte| b" ;,=".contains(byte));
        let secrets = parts.filter(|part| (LEAST_TELLING..value.len()).contains(&part.len()));
        secrets.take(MAX_PARTS).for_each(|part| self.add(part));
    }

    fn find_plain(&self, text: &[u8]) -> Vec<Range<usize>> {
        let is_in_word = |at: Option<usize>| at.and_then(|at| text.get(at)).is_some_and(u8::is_ascii_alphanumeric);
        let mut found = Vec::new();
        let spellings = self.spellings.iter().map(|range| &self.bytes[range.clone()]);
        for spelling in spellings.filter(|spelling| spelling.len().min(TELLING_START) <= text.len()) {
            let (start, mut from) = (&spelling[..spelling.len().min(TELLING_START)], 0);
            while let Some(at) = memmem::find(&text[from..], start).map(|offset| from + offset) {
                from = at + text[at..].iter().zip(spelling).take_while(|(one, other)| one == other).count();
                if spelling.len() >= LEAST_TELLING || !(is_in_word(at.checked_sub(1)) || is_in_word(Some(from))) {
                    found.push(at..from);
                }
            }
        }
        found
    }

    fn find(&self, text: &[u8]) -> Vec<Range<usize>> {
        let mut found = self.find_plain(text);
        if !self.spellings.is_empty() && memchr3(b'%', b'\\', b'&', text).is_some() {
            let (plain, places) = unescaped(text);
            found.extend(self.find_plain(&plain).into_iter().map(|range| places[range.start]..places[range.end]));
        }
        found
    }

    pub fn is_in(&self, text: &str) -> bool {
        !self.find(text.as_bytes()).is_empty()
    }

    /// At most the first `keep` bytes, with `HIDDEN` for each secret.
    pub fn hide(&self, text: &[u8], keep: usize) -> Vec<u8> {
        let (mut found, end) = (self.find(text), keep.min(text.len()));
        found.sort_by_key(|range| range.start);
        let (mut shown, mut from) = (Vec::with_capacity(end), 0);
        for range in found.into_iter().take_while(|range| range.start < end) {
            if range.start >= from {
                shown.extend(&text[from..range.start]);
                shown.extend(HIDDEN.bytes());
            }
            from = from.max(range.end);
        }
        shown.extend(&text[from.min(end)..end]);
        shown.truncate(keep);
        shown
    }
}

impl<T: AsRef<[u8]>> FromIterator<T> for Mask {
    fn from_iter<I: IntoIterator<Item = T>>(secrets: I) -> Self {
        let mut mask = Self::default();
        secrets.into_iter().for_each(|secret| mask.add(secret.as_ref()));
        mask
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "k3y/with+odd=&<signs>\"é-0123456789";

    fn hidden(secret: &str, text: &str, keep: usize) -> String {
        String::from_utf8_lossy(&Mask::from_iter([secret]).hide(text.as_bytes(), keep)).into()
    }

    #[test]
    fn a_secret_is_hidden_in_any_spelling_wherever_the_text_is_cut() {
        for spelling in [
            SECRET,
            &SECRET[..20],
            r#"k3y\/with\u002Bodd\u003d\u0026<signs>\"\u00e9-0123456789"#,
            "k3y%2Fwith%2bodd%3D%26%3Csigns%3E%22%C3%A9-0123456789",
            "k3y&#x2F;with&#43;odd=&amp;&lt;signs&gt;&quot;é-0123456789",
        ] {
            let text = format!("100% a {spelling} & b\\");
            assert_eq!(hidden(SECRET, &text, 999), "100% a [hidden] & b\\");
            for keep in 0..text.len() {
                assert!("100% a [hidden] & b\\".starts_with(&hidden(SECRET, &text, keep)), "{spelling} at {keep}");
            }
        }
    }

    #[test]
    fn a_secret_is_found_anywhere_inside_base64() {
        for before in ["", "a", "ab", "abc"] {
            for engine in [STANDARD_NO_PAD, URL_SAFE_NO_PAD] {
                assert!(Mask::from_iter([SECRET]).is_in(&engine.encode(format!("{before}{SECRET}!"))));
            }
        }
    }

    #[test]
    fn a_short_secret_counts_only_as_a_word() {
        assert_eq!(hidden("pass", "pass, passed, bypass (pass)", 99), "[hidden], passed, bypass ([hidden])");
        assert_eq!(hidden("", "text", 99), "text");
    }
}
