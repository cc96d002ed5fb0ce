//! Takes signature headers and timestamps apart.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::preset::{Encoding, Unit};
use crate::policy::time::Time;

/// The values of one key in `key=value` entries.
pub fn entries<'a>(header: &'a str, key: &str) -> impl Iterator<Item = &'a str> {
    let pairs = header.split([',', ';']).filter_map(|entry| entry.split_once('='));
    pairs.filter(move |(name, _)| name.trim() == key).map(|(_, value)| value.trim())
}

/// The `version,signature` entries of a Standard Webhooks header.
pub fn versioned(header: &str) -> impl Iterator<Item = (&str, &str)> {
    header.split_ascii_whitespace().filter_map(|entry| entry.trim_end_matches(',').split_once(','))
}

/// Splits a template into pairs of literal text and the placeholder after it. The last pair has none.
pub fn template(text: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let text = rest.take()?;
        let split = text.split_once('{').and_then(|(literal, tail)| Some((literal, tail.split_once('}')?)));
        let Some((literal, (placeholder, tail))) = split else { return Some((text, None)) };
        rest = Some(tail);
        Some((literal, Some(placeholder)))
    })
}

/// What follows the prefix, and what stood for its `{timestamp}`. A placeholder ends where the next text begins.
pub fn after_prefix<'a>(header: &'a str, prefix: &str) -> Option<(&'a str, Option<&'a str>)> {
    let (mut rest, mut timestamp, mut open) = (header, None, None);
    for (literal, placeholder) in template(prefix) {
        rest = match std::mem::replace(&mut open, placeholder) {
            None => rest.strip_prefix(literal)?,
            Some(name) => {
                let (value, rest) = rest.split_once(literal)?;
                timestamp = timestamp.or((name == "timestamp").then_some(value));
                rest
            }
        };
    }
    Some((rest, timestamp))
}

impl Encoding {
    pub fn decode(self, text: &str) -> Option<Vec<u8>> {
        match self {
            Self::Hex => hex::decode(text).ok(),
            Self::Base64 => BASE64_STANDARD.decode(text).ok(),
        }
    }
}

impl Unit {
    pub fn read(self, text: &str) -> Option<Time> {
        /// Seconds reach this many digits in the year 5138, and milliseconds did in 1973.
        const MILLIS_DIGITS: usize = 12;
        let is_number = text.bytes().all(|byte| byte.is_ascii_digit());
        let scaled = |micros| text.parse::<i64>().ok().filter(|_| is_number).map(|n| Time(n.saturating_mul(micros)));
        match self {
            Self::Seconds => scaled(1_000_000),
            Self::Millis => scaled(1000),
            Self::Rfc3339 => text.parse::<jiff::Timestamp>().ok().map(|at| Time(at.as_microsecond())),
            Self::Any if !is_number => Self::Rfc3339.read(text),
            Self::Any if text.len() < MILLIS_DIGITS => Self::Seconds.read(text),
            Self::Any => Self::Millis.read(text),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_gives_up_its_timestamp() {
        assert_eq!(after_prefix("t=12,v1=ab==", "t={timestamp},v1="), Some(("ab==", Some("12"))));
        assert_eq!(after_prefix("sha256=ab", "sha256="), Some(("ab", None)));
        assert_eq!(after_prefix("sha1=ab", "sha256="), None);
    }

    #[test]
    fn a_timestamp_is_plain_digits_or_rfc_3339() {
        for text in ["1790000000", "1790000000000", "2026-09-21T14:13:20Z", "2026-09-21T16:13:20.000000000+02:00"] {
            assert_eq!(Unit::Any.read(text), Some(Time(1_790_000_000_000_000)), "{text}");
        }
        for text in ["", "+1790000000", "-1", "1790000000.5", "1e9", "2026-09-21T14:13:20", &"9".repeat(30)] {
            assert_eq!(Unit::Any.read(text).or(Unit::Seconds.read(text)), None, "{text}");
        }
    }
}
