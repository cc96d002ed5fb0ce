//! A table's row as its columns. `to_json` looks up each column's type, also for a NULL, which costs more than reading the row.

use std::borrow::Cow;

use pgrx::pg_sys::{self, Datum, Oid};
use pgrx::{PgTupleDesc, heap_tuple_header_get_datum_length, varlena};

use super::value::{Value, as_text};
use crate::policy::columns::Column;

/// Postgres's `JB_FARRAY`, which is part of the format on disk.
const JSONB_ARRAY: u32 = 0x4000_0000;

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

/// # Safety
/// The value's datum and the current memory context must last for the lifetime that the caller gives the column.
unsafe fn column<'a>(value: &Value) -> Option<Column<'a>> {
    // SAFETY: the caller has promised it.
    let text = || match unsafe { value.bytes() }? {
        Cow::Borrowed(bytes) => Some(as_text(bytes)),
        Cow::Owned(bytes) => Some(as_text(&bytes).into_owned().into()),
    };
    Some(match value.oid {
        pg_sys::TEXTOID => Column::Text(text()?),
        pg_sys::INT8OID => Column::Integer(value.get()?),
        pg_sys::TIMESTAMPTZOID => Column::Time(value.get()?),
        _ if is_empty_array(value) => Column::Json("[]".into()),
        pg_sys::JSONBOID => Column::json(text()?),
        _ => Column::json(value.to_json().get::<String>()?.into()),
    })
}

/// What the rows of one type have in common.
struct Shape {
    oid: Oid,
    description: PgTupleDesc<'static>,
    /// Places, names and types.
    wanted: Vec<(usize, String, Oid)>,
    datums: Vec<Datum>,
    nulls: Vec<bool>,
}

impl Shape {
    fn of(oid: Oid, left_out: &[&str]) -> Self {
        // SAFETY: this raises an error unless the type is a composite. It pins the description, which the wrapper undoes.
        let description = unsafe { PgTupleDesc::from_pg(pg_sys::lookup_rowtype_tupdesc(oid, -1)) };
        let all = description.iter().enumerate();
        let wanted = all.filter(|(_, column)| !column.attisdropped && !left_out.contains(&column.name()));
        Self {
            oid,
            wanted: wanted.map(|(place, column)| (place, column.name().into(), column.atttypid)).collect(),
            datums: vec![Datum::null(); description.len()],
            nulls: vec![true; description.len()],
            description,
        }
    }
}

/// For the rows of one query, which have one type. Drop it within the transaction.
pub struct RecordReader {
    left_out: &'static [&'static str],
    shape: Option<Shape>,
}

impl RecordReader {
    pub fn without(left_out: &'static [&'static str]) -> Self {
        Self { left_out, shape: None }
    }

    /// Lends the row's columns by name, and then `more`, but for those that are NULL. `read` must not call Postgres.
    pub fn read<T>(&mut self, row: &Value, more: Option<(&str, &Value)>, read: fn(&[(&str, Column)]) -> T) -> T {
        let Shape { oid, description, wanted, datums, nulls } =
            self.shape.get_or_insert_with(|| Shape::of(row.oid, self.left_out));
        let mut columns = Vec::with_capacity(wanted.len());
        // SAFETY: the row is checked to have the shape's type, and both vectors have room for every column. Their datums
        // point into the row, which like the memory context outlives `read`.
        unsafe {
            let header =
                pg_sys::pg_detoast_datum(row.datum_of(*oid).expect("the row is not NULL").cast_mut_ptr()).cast();
            let t_len = heap_tuple_header_get_datum_length(header) as u32;
            let mut tuple = pg_sys::HeapTupleData { t_len, t_data: header, ..Default::default() };
            pg_sys::heap_deform_tuple(&mut tuple, description.as_ptr(), datums.as_mut_ptr(), nulls.as_mut_ptr());
            for (place, name, oid) in wanted.iter().filter(|(place, ..)| !nulls[*place]) {
                columns.extend(column(&Value::borrowed(*oid, Some(datums[*place]))).map(|column| (&**name, column)));
            }
            columns.extend(more.and_then(|(name, value)| Some((name, column(value)?))));
        }
        read(&columns)
    }
}
