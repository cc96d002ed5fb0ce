//! A table's row as JSON. `to_json` looks up each column's type, also for a NULL, which costs more than reading the row.

use pgrx::pg_sys::{self, Datum};
use pgrx::{
    PgTupleDesc, heap_tuple_header_get_datum_length, heap_tuple_header_get_type_id, heap_tuple_header_get_typmod,
    varlena,
};

use super::value::{Value, as_text};
use crate::policy::time::Time;

/// Postgres's `JB_FARRAY`, which is part of the format on disk.
const JSONB_ARRAY: u32 = 0x4000_0000;
const USUAL_BYTES: usize = 640;

/// Most endpoints have three such columns, and Postgres takes longer to write each than all their texts take.
fn is_empty_array(value: &Value) -> bool {
    // An array starts with its number of dimensions, and a jsonb with its kind and its number of elements.
    let first_word: u32 = match value.oid {
        pg_sys::TEXTARRAYOID => 0,
        pg_sys::JSONBOID => JSONB_ARRAY,
        _ => return false,
    };
    // SAFETY: both types are varlenas. One with a short header is in one piece, unless that marks it as external.
    value.datum().map(Datum::cast_mut_ptr).is_some_and(|stored| unsafe {
        varlena::varatt_is_1b(stored)
            && !varlena::varatt_is_1b_e(stored)
            && varlena::varlena_to_byte_slice(stored).starts_with(&first_word.to_ne_bytes())
    })
}

fn write_json(value: &Value, json: &mut Vec<u8>) {
    let written = match value.oid {
        pg_sys::TEXTOID => value.with_bytes(|text| serde_json::to_writer(json, &as_text(&text))).unwrap_or(Ok(())),
        pg_sys::INT4OID => serde_json::to_writer(json, &value.get::<i32>()),
        pg_sys::INT8OID => serde_json::to_writer(json, &value.get::<i64>()),
        pg_sys::TIMESTAMPTZOID => serde_json::to_writer(json, &value.get::<Time>()),
        _ if is_empty_array(value) => return json.extend(b"[]"),
        pg_sys::JSONBOID => return json.extend(value.get::<Vec<u8>>().unwrap_or_default()),
        _ => return json.extend(value.to_json().get::<Vec<u8>>().unwrap_or_default()),
    };
    written.expect("these are JSON");
}

/// An object of the row's columns, but for those that are NULL or `left_out`, and then of `more` unless that is NULL.
/// The names must need no escape in JSON.
pub fn to_json(row: &Value, left_out: &[&str], more: Option<(&str, &Value)>) -> String {
    let mut json = Vec::with_capacity(USUAL_BYTES);
    let mut add = |name: &str, value: &Value| {
        if !value.is_null() && !left_out.contains(&name) {
            json.extend_from_slice(if json.is_empty() { b"{\"" } else { b",\"" });
            json.extend_from_slice(name.as_bytes());
            json.extend_from_slice(b"\":");
            write_json(value, &mut json);
        }
    };
    // SAFETY: the value is checked to be a composite, which names its own shape. Both vectors have room for every column,
    // and their datums point into the row, which outlives them.
    unsafe {
        assert!(pg_sys::type_is_rowtype(row.oid), "a SQL value is not a composite");
        let header = pg_sys::pg_detoast_datum(row.datum().expect("the row is not NULL").cast_mut_ptr()).cast();
        let shape =
            pg_sys::lookup_rowtype_tupdesc(heap_tuple_header_get_type_id(header), heap_tuple_header_get_typmod(header));
        let columns = PgTupleDesc::from_pg(shape);
        let t_len = heap_tuple_header_get_datum_length(header) as u32;
        let mut tuple = pg_sys::HeapTupleData { t_len, t_data: header, ..Default::default() };
        let (mut datums, mut nulls) = (vec![Datum::null(); columns.len()], vec![true; columns.len()]);
        pg_sys::heap_deform_tuple(&mut tuple, shape, datums.as_mut_ptr(), nulls.as_mut_ptr());
        for ((column, datum), is_null) in columns.iter().zip(datums).zip(nulls) {
            if !is_null && !column.attisdropped {
                add(column.name(), &Value::borrowed(column.atttypid, Some(datum)));
            }
        }
    }
    more.into_iter().for_each(|(name, value)| add(name, value));
    json.push(b'}');
    String::from_utf8(json).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}
