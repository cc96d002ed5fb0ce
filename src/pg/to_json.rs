//! Any SQL value as JSON, as Postgres's `to_json` writes it.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, Oid};
use pgrx::varlena;

use super::memory::briefly;
use super::value::Value;

/// Built-in functions keep their OIDs in every version.
const TO_JSON_OID: u32 = 3176;

fn number(number: impl ToString) -> Value<'static> {
    Value::json_text(number.to_string().as_bytes())
}

/// None for a text that is compressed or stored apart, or that needs an escape.
///
/// # Safety
/// `datum` must be a text or a varchar.
unsafe fn quoted(datum: Datum) -> Option<Value<'static>> {
    let stored = datum.cast_mut_ptr();
    // SAFETY: both types are varlenas, and the header is checked to be of one that has its bytes right behind it.
    let text = unsafe {
        let is_plain =
            varlena::varatt_is_4b_u(stored) || varlena::varatt_is_1b(stored) && !varlena::varatt_is_1b_e(stored);
        is_plain.then(|| varlena::varlena_to_byte_slice(stored))?
    };
    // Unlike `any`, this compiles to vector instructions. In no server encoding is an ASCII byte part of another letter.
    let needs_escape =
        text.iter().fold(false, |found, byte| found | (*byte < b' ') | (*byte == b'"') | (*byte == b'\\'));
    (!needs_escape).then(|| Value::json_text(&[b"\"", text, b"\""].concat()))
}

impl Value<'_> {
    /// This may call users' casts, so do it with the caller's rights.
    pub fn to_json(&self) -> Value<'static> {
        let Some(datum) = self.datum() else { return Value::null(pg_sys::JSONOID) };
        // Most columns are of these types, and Postgres takes several times as long for them.
        let simple = match self.oid {
            pg_sys::INT4OID => self.get::<i32>().map(number),
            pg_sys::INT8OID => self.get::<i64>().map(number),
            // SAFETY: a value's datum has its type.
            pg_sys::TEXTOID | pg_sys::VARCHAROID => unsafe { quoted(datum) },
            _ => None,
        };
        simple.unwrap_or_else(|| self.call_to_json(datum))
    }

    fn call_to_json(&self, datum: Datum) -> Value<'static> {
        // SAFETY: to_json learns its argument's type from the call expression, so one is made up for it. It returns
        // a varlena, which is copied before its memory goes.
        briefly(|| unsafe {
            let (mut function, to_json) = (pg_sys::FmgrInfo::default(), Oid::from(TO_JSON_OID));
            pg_sys::fmgr_info(to_json, &mut function);
            let arguments = pg_sys::lappend(null_mut(), pg_sys::makeNullConst(self.oid, -1, Oid::INVALID).cast());
            let form = pg_sys::CoercionForm::COERCE_EXPLICIT_CALL;
            function.fn_expr =
                pg_sys::makeFuncExpr(to_json, pg_sys::JSONOID, arguments, Oid::INVALID, Oid::INVALID, form).cast();
            Value::copy_of_varlena(pg_sys::JSONOID, pg_sys::FunctionCall1Coll(&mut function, Oid::INVALID, datum))
        })
    }

    /// Text is taken to hold JSON already; everything else is converted.
    pub fn into_json_text(self) -> Self {
        let mut base = self.clone();
        // SAFETY: this is a catalog lookup that takes any type.
        base.oid = unsafe { pg_sys::getBaseType(self.oid) };
        if base.is_text() || base.oid == pg_sys::JSONBOID { base } else { self.to_json() }
    }
}
