//! Reads as much of a response as is kept, whatever the other side does.

use std::fmt::Write;
use std::time::{Duration, SystemTime};

use http::header::DATE;
use http::{HeaderMap, Response};
use http_body_util::BodyExt;
use httpdate::HttpDate;
use hyper::body::{Body as _, Incoming};
use tokio::time::{Instant, timeout_at};

use crate::policy::mask::Mask;

const USUAL_HEADERS: [&str; 3] = ["content-type", "content-length", "server"];
const OTHER_HEADERS: [&str; 5] = ["retry-after", "location", "date", "x-request-id", "cf-ray"];
const MAX_HEADER_BYTES: usize = 1024;
/// With the punctuation of the whole object.
const DATE_MEMBER_BYTES: usize = 42;
/// A connection is reused only once its body has been read, which is worth this much and no more.
const DRAIN_BYTES: usize = 64 << 10;
const DRAIN_TIME: Duration = Duration::from_millis(100);

/// None if only the status could be read.
pub type Body = Option<Incoming>;

/// The first `keep` bytes, or as many as came before the deadline or an error.
pub async fn read_body(response: &mut Response<Body>, keep: usize, mut deadline: Instant) -> Vec<u8> {
    let Some(response) = response.body_mut() else { return Vec::new() };
    let (mut body, mut received) = (Vec::new(), 0);
    while received <= keep + DRAIN_BYTES && !response.is_end_stream() {
        if received >= keep {
            deadline = deadline.min(Instant::now() + DRAIN_TIME);
        }
        let Ok(Some(Ok(frame))) = timeout_at(deadline, response.frame()).await else { break };
        let Ok(chunk) = frame.into_data() else { break };
        received += chunk.len();
        body.extend(&chunk[..chunk.len().min(keep - body.len())]);
    }
    body
}

/// The two texts are members of a JSON object, in ASCII, which every database encoding can store and turn into jsonb.
#[derive(Default)]
pub struct KeptHeaders {
    /// Those that describe the receiver, and are much the same in each of its responses.
    pub usual: String,
    pub others: String,
    /// Set if the header is just what this time is written as.
    pub date: Option<SystemTime>,
}

impl KeptHeaders {
    pub fn of(headers: &HeaderMap, mask: &Mask) -> Self {
        let mut kept = Self { usual: String::with_capacity(128), ..Self::default() };
        for name in headers.keys() {
            let members = match name.as_str() {
                name if USUAL_HEADERS.contains(&name) => &mut kept.usual,
                name if OTHER_HEADERS.contains(&name) => &mut kept.others,
                _ => continue,
            };
            let value = mask.hide(headers[name].as_bytes(), MAX_HEADER_BYTES);
            match (name == DATE).then(|| exact_date(&value)).flatten() {
                Some(date) => kept.date = Some(date),
                None => add_member(members, name.as_str(), &value),
            }
        }
        kept
    }

    pub fn to_json(&self) -> String {
        let mut json = String::with_capacity(self.usual.len() + self.others.len() + DATE_MEMBER_BYTES);
        let opening = |json: &str| if json.is_empty() { "{" } else { "," };
        for members in [&self.usual, &self.others].into_iter().filter(|members| !members.is_empty()) {
            json.extend([opening(&json), members]);
        }
        if let Some(date) = self.date.map(HttpDate::from) {
            let opening = opening(&json);
            write!(json, "{opening}\"date\":\"{date}\"").expect("a String takes any text");
        }
        if json.is_empty() { "{}".into() } else { json + "}" }
    }
}

fn exact_date(value: &[u8]) -> Option<SystemTime> {
    let date: HttpDate = str::from_utf8(value).ok()?.parse().ok()?;
    (date.to_string().as_bytes() == value).then(|| date.into())
}

fn add_member(members: &mut String, name: &str, value: &[u8]) {
    members.extend([if members.is_empty() { "\"" } else { ",\"" }, name, "\":\""]);
    for byte in value {
        match byte {
            b'"' | b'\\' => members.extend(['\\', char::from(*byte)]),
            b' '..=b'~' => members.push(char::from(*byte)),
            _ => write!(members, "%{byte:02X}").expect("a String takes any text"),
        }
    }
    members.push('"');
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_of_the_three_parts_may_be_missing() {
        let all = [("server", "a"), ("cf-ray", "b"), ("date", "Thu, 01 Jan 1970 00:00:01 GMT")];
        for present in 0..1 << all.len() {
            let given = || all.into_iter().enumerate().filter(|(at, _)| present & 1 << at != 0).map(|(_, pair)| pair);
            let headers = given().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
            let json = KeptHeaders::of(&headers, &Mask::default()).to_json();
            assert_eq!(
                serde_json::from_str::<serde_json::Value>(&json).unwrap(),
                given().collect::<serde_json::Value>()
            );
        }
    }

    #[test]
    fn any_header_bytes_make_valid_json() {
        let mut headers = HeaderMap::new();
        headers.insert("server", http::HeaderValue::from_bytes(b"a\"b\\\t\xff").unwrap());
        headers.insert("date", "today".parse().unwrap());
        headers.insert("set-cookie", "private".parse().unwrap());
        let kept: serde_json::Value =
            serde_json::from_str(&KeptHeaders::of(&headers, &Mask::default()).to_json()).unwrap();
        assert_eq!(kept, serde_json::json!({"server": "a\"b\\%09%FF", "date": "today"}));
    }
}
