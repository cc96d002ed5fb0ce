//! A request, and the places in it that presets and options name.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::BTreeMap;

use serde_json::Value;

use super::{body, json};
use crate::policy::error::Result;
use crate::policy::options::Node;

/// By lower-case name. The values of a repeated name are joined by commas, as HTTP allows.
#[derive(Clone, Default)]
pub struct Headers(pub BTreeMap<String, String>);

impl Headers {
    pub fn add(&mut self, name: &str, value: &str) {
        let (joined, value) = (self.0.entry(name.trim().to_ascii_lowercase()).or_default(), value.trim());
        if joined != value && !value.is_empty() {
            joined.extend([if joined.is_empty() { "" } else { ", " }, value]);
        }
    }

    /// Takes an object, or an array of name and value pairs.
    pub fn read(node: &Node) -> Result<Self> {
        fn pair(item: &Value) -> Option<(&str, &Value)> {
            Some((item.get(0)?.as_str()?, item.get(1)?))
        }
        let expected = || node.expected("a JSON object whose values are strings or arrays of strings");
        let entries: Option<Vec<_>> = match node.value {
            Value::Object(object) => Some(object.iter().map(|(name, value)| (name.as_str(), value)).collect()),
            Value::Array(pairs) => pairs.iter().map(pair).collect(),
            _ => None,
        };
        let mut headers = Self::default();
        for (name, values) in entries.ok_or_else(expected)? {
            for value in values.as_array().map_or(std::slice::from_ref(values), Vec::as_slice) {
                match value {
                    Value::Null => {}
                    Value::String(text) => headers.add(name, text),
                    Value::Number(_) | Value::Bool(_) => headers.add(name, &value.to_string()),
                    Value::Array(_) | Value::Object(_) => return Err(expected()),
                }
            }
        }
        Ok(headers)
    }

    /// An empty value counts as none.
    pub fn get(&self, name: &str) -> Option<&str> {
        let value = self.0.get(name).or_else(|| self.0.get(&name.to_ascii_lowercase()));
        value.map(String::as_str).filter(|value| !value.is_empty())
    }
}

#[derive(Clone, Default)]
pub struct Request {
    pub method: String,
    pub url: Option<String>,
    pub headers: Headers,
    pub body: Vec<u8>,
    /// Set in place of a body that was too large to read: it has at least so many bytes.
    pub unread_bytes: usize,
    pub remote_addr: Option<String>,
}

impl Request {
    pub fn content_type(&self) -> &str {
        self.headers.get("content-type").unwrap_or_default()
    }
}

fn query_of(url: &str) -> Option<&str> {
    url.split_once('?').map(|(_, query)| query)
}

pub fn query_value(url: &str, name: &str) -> Option<String> {
    url::form_urlencoded::parse(query_of(url)?.as_bytes()).find(|(key, _)| key == name).map(|(_, value)| value.into())
}

/// A request as one source reads it. The body is parsed only when something in it is asked for.
pub struct Reading<'a> {
    pub request: &'a Request,
    /// As the sender knows it.
    pub url: Option<Cow<'a, str>>,
    unwraps: bool,
    document: OnceCell<Option<Cow<'a, str>>>,
}

impl<'a> Reading<'a> {
    pub fn new(request: &'a Request, public_url: Option<&'a str>, unwraps: bool) -> Self {
        // The request's own query counts, unless the public URL has one that it does not extend.
        let with_query = |public: &'a str| {
            let (base, registered) = public.split_once('?').unwrap_or((public, ""));
            let query = request.url.as_deref().and_then(query_of).filter(|query| query.starts_with(registered));
            query.map_or(public.into(), |query| format!("{base}?{query}").into())
        };
        let url = public_url.map(with_query).or_else(|| request.url.as_deref().map(Cow::from));
        Self { request, url, unwraps, document: OnceCell::new() }
    }

    pub fn document(&self) -> Option<&str> {
        let read = || body::document(&self.request.body, self.request.content_type(), self.unwraps);
        self.document.get_or_init(read).as_deref()
    }

    pub fn form(&self) -> Option<body::Fields<'a>> {
        body::url_encoded(&self.request.body, self.request.content_type())
    }

    pub fn has(&self, path: &str) -> bool {
        self.document().and_then(|document| json::find(document, path)).is_some()
    }

    pub fn at_path(&self, path: &str) -> Option<String> {
        json::scalar(json::find(self.document()?, path)?)
    }

    pub fn in_query(&self, name: &str) -> Option<String> {
        // Never from `public_url`: a token in it would let everybody in.
        query_value(self.request.url.as_deref()?, name)
    }

    /// What is at each of the places in `a | b`. A place is a header name, `json:path`, `form:name` or `query:name`.
    pub fn all(&self, places: &str) -> impl Iterator<Item = String> {
        let at = |place: &str| match place.split_once(':') {
            Some(("json", path)) => self.at_path(path),
            Some(("form", name)) => {
                self.form()?.into_iter().find(|(key, _)| key == name).map(|(_, value)| value.into())
            }
            Some(("query", name)) => self.in_query(name),
            _ => self.request.headers.get(place).map(String::from),
        };
        places.split(" | ").filter(|place| !place.is_empty()).filter_map(at).filter(|value| !value.is_empty())
    }

    /// The first of `all`. For `a + b`, it is `a`, and then a dot and `b` if there is one.
    pub fn get(&self, places: &str) -> Option<String> {
        let (head, tail) = places.split_once(" + ").unwrap_or((places, ""));
        let head = self.all(head).next()?;
        Some(self.all(tail).next().map(|tail| format!("{head}.{tail}")).unwrap_or(head))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_public_url_takes_the_query_of_the_request() {
        for (public, seen, expected) in [
            ("https://a.test/in", "/inbox/x?n=1", "https://a.test/in?n=1"),
            ("https://a.test/in?k=v", "/inbox/x", "https://a.test/in?k=v"),
            ("https://a.test/in?k=v", "/inbox/x?k=v&n=1", "https://a.test/in?k=v&n=1"),
            ("https://a.test/in?k=v", "/inbox/x?rewritten", "https://a.test/in?k=v"),
        ] {
            let request = Request { url: Some(seen.into()), ..Request::default() };
            assert_eq!(Reading::new(&request, Some(public), false).url.unwrap(), expected);
        }
    }
}
