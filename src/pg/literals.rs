//! Queries and results whose values are text, so that they can pass between servers. Memory does not grow with the rows.

use std::ffi::{CString, c_char};
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, Oid};

use super::call::Call;
use super::encoding::to_server;
use super::memory::briefly;
use super::spi::Row;
use super::value::Value;

const ROWS_AT_A_TIME: i64 = 64;

/// A value's text, or NULL.
pub type Literal = Option<String>;
/// With the OID of a type that is built in, and so the same on every node.
pub type Argument = (u32, Literal);
/// Takes the columns' types and a row.
pub type OnRow<'a> = &'a mut dyn FnMut(&[Oid], Vec<Literal>);

/// The settings under which text reads back the same whatever the reader's are.
pub fn exact_output() -> [(CString, CString); 3] {
    [(c"DateStyle", c"ISO, MDY"), (c"IntervalStyle", c"postgres"), (c"extra_float_digits", c"1")]
        .map(|(name, value)| (name.into(), value.into()))
}

pub fn argument(value: &Value) -> Argument {
    assert!(u32::from(value.oid) < pg_sys::FirstNormalObjectId, "only a built-in type can go to another node");
    (value.oid.into(), value.to_literal())
}

/// # Safety
/// SPI must have just run a statement, or fetched from a cursor.
unsafe fn hand_on_rows(on_row: OnRow) -> usize {
    // SAFETY: the table has so many rows, whose columns count from 1, and is not used after it is freed.
    unsafe {
        let (table, count) = (pg_sys::SPI_tuptable, pg_sys::SPI_processed as usize);
        let Some(shape) = table.as_ref().map(|table| table.tupdesc) else { return 0 };
        let types: Vec<_> = (1..=(*shape).natts).map(|column| pg_sys::SPI_gettypeid(shape, column)).collect();
        briefly(|| {
            for row in (0..count).map(|index| *(*table).vals.add(index)) {
                let literal = |(oid, column): (&Oid, i32)| {
                    let mut is_null = true;
                    let datum = pg_sys::SPI_getbinval(row, shape, column, &mut is_null);
                    Value::borrowed(*oid, (!is_null).then_some(datum)).to_literal()
                };
                on_row(&types, types.iter().zip(1..).map(literal).collect());
            }
        });
        pg_sys::SPI_freetuptable(table);
        count
    }
}

/// Plans the statement for this one use. Unless it `writes`, it has the active snapshot.
pub fn run(sql: &str, arguments: &[Argument], writes: bool, on_row: OnRow) {
    let text = CString::new(to_server(sql)).expect("SQL has no NUL");
    let mut types: Vec<Oid> = arguments.iter().map(|(oid, _)| Oid::from(*oid)).collect();
    let nulls: Vec<_> = arguments.iter().map(|(_, text)| if text.is_some() { b' ' } else { b'n' } as c_char).collect();
    // SAFETY: callers are in a transaction. The arguments have those types, and live in SPI's memory until it finishes.
    unsafe {
        pg_sys::SPI_connect();
        let datum = |(oid, text): &Argument| Value::from_literal((*oid).into(), text.as_deref()).datum();
        let mut datums: Vec<_> = arguments.iter().map(|argument| datum(argument).unwrap_or(Datum::null())).collect();
        let plan = pg_sys::SPI_prepare(text.as_ptr(), types.len() as i32, types.as_mut_ptr());
        if writes {
            let status = pg_sys::SPI_execute_plan(plan, datums.as_mut_ptr(), nulls.as_ptr(), false, 0);
            assert!(status >= 0, "SPI failed with status {status}");
            hand_on_rows(on_row);
        } else {
            let cursor = pg_sys::SPI_cursor_open(null_mut(), plan, datums.as_mut_ptr(), nulls.as_ptr(), true);
            loop {
                pg_sys::SPI_cursor_fetch(cursor, true, ROWS_AT_A_TIME);
                if hand_on_rows(on_row) < ROWS_AT_A_TIME as usize {
                    break;
                }
            }
            pg_sys::SPI_cursor_close(cursor);
        }
        pg_sys::SPI_finish();
    }
}

/// Lends the row to `read`, as if a query here had returned it.
pub fn read_row<T>(types: &[Oid], row: &[Literal], read: impl FnOnce(&mut Row) -> T) -> T {
    // SAFETY: `read` cannot keep what it is lent.
    let value = |(oid, text): (&Oid, &Literal)| unsafe { Value::from_literal(*oid, text.as_deref()) };
    read(&mut Row::of(&types.iter().zip(row).map(value).collect::<Vec<_>>()))
}

/// The result of a call, which has the rows that `produce` gives. A function that returns no set takes one value.
pub fn result_of<'a>(call: &'a Call, produce: impl FnOnce(&mut dyn FnMut(Vec<Literal>))) -> Value<'a> {
    let Some(rows) = call.begin_rows() else {
        let mut result = None;
        produce(&mut |mut row| result = row.swap_remove(0));
        // SAFETY: a function's result belongs in the memory context that it is called in.
        return unsafe { Value::from_literal(call.result_type(), result.as_deref()) };
    };
    let types = rows.types();
    // SAFETY: the row is copied before the memory context can change.
    let value = |(oid, text): (&Oid, &Literal)| unsafe { Value::from_literal(*oid, text.as_deref()) };
    produce(&mut |row| rows.add(&types.iter().zip(&row).map(value).collect::<Vec<_>>()));
    Value::VOID
}

/// Keeps the running statement's text, which holds its arguments, out of the log of an error.
pub fn hide_statement() {
    // SAFETY: only the main thread uses this global, and the server sets it anew for each statement.
    unsafe { pg_sys::debug_query_string = std::ptr::null() };
}
