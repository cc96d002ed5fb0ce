//! Reads and adjusts JSON text without building a tree, so no depth, number or escape can make it fail.

use std::fmt::{self, Write};

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// Whether the database's encoding has a character.
pub type Repertoire<'a> = &'a dyn Fn(char) -> bool;

fn items(json: &str) -> Option<Vec<&RawValue>> {
    serde_json::from_str(json).ok()
}

/// Finds an object's member by its name: the last of that name, as `jsonb` does.
struct Member<'n>(&'n str);

impl<'a> Visitor<'a> for Member<'_> {
    type Value = Option<&'a RawValue>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut members: M) -> Result<Self::Value, M::Error> {
        let mut found = None;
        while let Some((name, value)) = members.next_entry::<&RawValue, &RawValue>()? {
            found = if scalar(name.get()).as_deref() == Some(self.0) { Some(value) } else { found };
        }
        Ok(found)
    }
}

/// The value at a dotted path. The step `*` gives what all items of an array agree on.
pub fn find<'a>(json: &'a str, path: &str) -> Option<&'a str> {
    if path.is_empty() {
        return Some(json).filter(|json| *json != "null");
    }
    let (step, rest) = path.split_once('.').unwrap_or((path, ""));
    if !json.trim_start().starts_with('[') {
        return find(serde_json::Deserializer::from_str(json).deserialize_map(Member(step)).ok()??.get(), rest);
    }
    if step != "*" {
        return find(items(json)?.get(step.parse::<usize>().ok()?)?.get(), rest);
    }
    let mut found = items(json)?.into_iter().map(|item| find(item.get(), rest));
    let first = found.next()??;
    found.all(|other| other.map(scalar) == Some(scalar(first))).then_some(first)
}

/// A string's content or a number's digits.
pub fn scalar(json: &str) -> Option<String> {
    match json.as_bytes().first()? {
        b'"' => serde_json::from_str(json).or_else(|_| serde_json::from_str(&for_jsonb(json, &|_| true))).ok(),
        b'-' | b'0'..=b'9' => Some(json.into()),
        _ => None,
    }
}

/// Reads the `\uXXXX` at the start of the text, with its other half if it has one.
fn unicode_escape(text: &str) -> Option<(char, usize)> {
    let unit = |at: usize| u16::from_str_radix(text.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let decoded = char::decode_utf16([Some(unit(0)?), unit(6)].into_iter().flatten()).next()?;
    Some(decoded.map_or((char::REPLACEMENT_CHARACTER, 6), |character| (character, 6 * character.len_utf16())))
}

/// The same document with what `jsonb` refuses replaced: NUL and half a surrogate pair by U+FFFD, and a
/// character that the database lacks by text such as `\u{1f389}`.
pub fn for_jsonb(json: &str, has: Repertoire) -> String {
    let (mut result, mut rest) = (String::with_capacity(json.len()), json);
    while let Some(at) = rest.bytes().position(|byte| byte == b'\\' || !byte.is_ascii()) {
        result.push_str(&rest[..at]);
        rest = &rest[at..];
        let (character, length) = match unicode_escape(rest) {
            Some(('\0', length)) => (char::REPLACEMENT_CHARACTER, length),
            Some(escape) => escape,
            None if rest.starts_with("\\\\") => ('\\', 2),
            None => rest.chars().next().map_or(('\\', 1), |character| (character, character.len_utf8())),
        };
        match character {
            _ if character.is_ascii() => result.push_str(&rest[..length]),
            _ if has(character) => result.push(character),
            _ => result.extend(['\\'].into_iter().chain(character.escape_unicode())),
        }
        rest = &rest[length..];
    }
    result + rest
}

/// The same value, with the characters that the database lacks written as JSON escapes.
pub fn escaped(json: &str, has: Repertoire) -> String {
    let mut result = String::with_capacity(json.len());
    for character in json.chars() {
        if character.is_ascii() || has(character) {
            result.push(character);
            continue;
        }
        for unit in character.encode_utf16(&mut [0; 2]) {
            write!(result, "\\u{unit:04x}").expect("a String takes any text");
        }
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text_at(json: &str, path: &str) -> Option<String> {
        find(json, path).and_then(scalar)
    }

    #[test]
    fn a_value_is_found_whatever_stands_beside_it() {
        let deep = "[".repeat(100_000) + &"]".repeat(100_000);
        let json =
            format!(r#" {{"a":"\u0000\ud800", "b":{deep}, "\ud800":1e999, "d":[{{"id":98765432109876543210}}]}}"#);
        assert_eq!(text_at(&json, "d.0.id").unwrap(), "98765432109876543210");
        assert_eq!(text_at(&json, "a").unwrap(), "\u{fffd}\u{fffd}");
        assert_eq!([text_at(&json, "d"), text_at(&json, "d.1.id"), text_at(&json, "a.b")], [None, None, None]);
    }

    #[test]
    fn a_star_needs_all_items_to_agree() {
        assert_eq!(text_at(r#"[{"id":7},{"id":"7"}]"#, "*.id").unwrap(), "7");
        for json in [r#"[{"id":7},{"id":8}]"#, r#"[{"id":7},{}]"#, "[]", r#"[{"id":null}]"#] {
            assert_eq!(text_at(json, "*.id"), None, "{json}");
        }
    }

    #[test]
    fn only_what_the_database_refuses_is_replaced() {
        let (json, latin1) = (r#"["\\u0000 \u0022\n","\u00e9é\ud83c\udf89🎉"]"#, |character| character <= 'ÿ');
        assert_eq!(for_jsonb(json, &|_| true), r#"["\\u0000 \u0022\n","éé🎉🎉"]"#);
        assert_eq!(for_jsonb(json, &latin1), r#"["\\u0000 \u0022\n","éé\\u{1f389}\\u{1f389}"]"#);
        assert_eq!(escaped(r#""é🎉""#, &latin1), r#""é\ud83c\udf89""#);
    }
}
