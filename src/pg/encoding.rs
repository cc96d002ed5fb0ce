//! Text is UTF-8 in Rust and on the wire, whatever the database's encoding is.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_int};

use pgrx::PgTryBuilder;
use pgrx::pg_sys::{self, pg_enc};

const UTF8: c_int = pg_enc::PG_UTF8 as c_int;

/// SQL_ASCII databases convert nothing, so they hold UTF-8 as it is.
fn holds_utf8() -> bool {
    thread_local! {
        // SAFETY: this only reads a global, which is fixed once the process has a database.
        static HOLDS_UTF8: bool = matches!(unsafe { pg_sys::GetDatabaseEncoding() } as u32, pg_enc::PG_UTF8 | pg_enc::PG_SQL_ASCII);
    }
    HOLDS_UTF8.with(|holds| *holds)
}

fn convert(bytes: &[u8], by: unsafe fn(*const c_char, c_int, c_int) -> *mut c_char) -> Cow<'_, [u8]> {
    if holds_utf8() || bytes.is_ascii() {
        return bytes.into();
    }
    // SAFETY: both converters read `len` bytes, and return their input or a new NUL-terminated string.
    unsafe {
        let converted = by(bytes.as_ptr().cast(), bytes.len() as c_int, UTF8);
        if converted.cast_const() == bytes.as_ptr().cast() {
            return bytes.into();
        }
        let copy = CStr::from_ptr(converted).to_bytes().to_vec();
        pg_sys::pfree(converted.cast());
        copy.into()
    }
}

/// The result is invalid only if a SQL_ASCII database holds something other than UTF-8.
pub fn to_utf8(server_text: &[u8]) -> Cow<'_, [u8]> {
    convert(server_text, pg_sys::pg_server_to_any)
}

pub fn to_server(text: &str) -> Cow<'_, [u8]> {
    convert(text.as_bytes(), pg_sys::pg_any_to_server)
}

/// Text from outside the database, made fit for its encoding.
pub fn storable(text: &str) -> String {
    let mut storable = String::with_capacity(text.len());
    for character in
        text.chars().map(|character| if character == '\0' { char::REPLACEMENT_CHARACTER } else { character })
    {
        if character.is_ascii() || holds_utf8() {
            storable.push(character);
        } else {
            storable.extend(character.escape_unicode());
        }
    }
    storable
}

/// Whether the database's encoding has this character. Callers are in a transaction.
pub fn can_hold(character: char) -> bool {
    thread_local! {
        /// Bounded, as strangers choose the characters.
        static KNOWN: RefCell<HashMap<char, bool>> = RefCell::default();
    }
    const MAX_KNOWN: usize = 1 << 16;
    if character.is_ascii() || holds_utf8() {
        return true;
    }
    KNOWN.with_borrow(|known| known.get(&character).copied()).unwrap_or_else(|| {
        // A conversion holds no resources, so its error needs no rollback.
        let convert = || !to_server(character.encode_utf8(&mut [0; 4])).is_empty();
        let holds = PgTryBuilder::new(convert).catch_others(|_| false).execute();
        KNOWN.with_borrow_mut(|known| (known.len() < MAX_KNOWN).then(|| known.insert(character, holds)));
        holds
    })
}

/// Like `storable`, but it escapes only the characters that the encoding lacks. Callers are in a transaction.
pub fn fitted(text: String) -> String {
    let text = if text.contains('\0') { text.replace('\0', "\u{fffd}") } else { text };
    if text.is_ascii() || holds_utf8() {
        return text;
    }
    text.chars().map(|one| if can_hold(one) { one.to_string() } else { one.escape_unicode().to_string() }).collect()
}
