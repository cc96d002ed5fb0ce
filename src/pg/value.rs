//! SQL values that know their type, and their conversions to and from Rust.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char};
use std::ptr::null_mut;
use std::sync::Arc;

use pgrx::pg_sys::{self, Datum, Oid};
use pgrx::varlena;

use super::encoding;
use crate::policy::time::Time;

/// From the Unix epoch to Postgres's.
const EPOCH_MICROS: i64 = 946_684_800_000_000;

/// May point into the memory context that was current when it was made, so keep none beyond the
/// call, row or transaction that it came from.
#[derive(Clone, Copy)]
pub struct Value {
    pub(super) oid: Oid,
    pub(super) datum: Option<Datum>,
}

/// A row's address in its table. Unless the row is locked, another may have taken its place.
#[derive(Clone, Copy)]
pub struct Tid(pub(super) pg_sys::ItemPointerData);

/// A composite value that outlives the query which gave it, until the transaction ends.
pub struct Record(pub Value);

/// A type, with what an array of it needs.
pub struct Type {
    oid: Oid,
    array: Oid,
    length: i32,
    by_value: bool,
    align: u8,
}

const BOOL: Type = Type { oid: pg_sys::BOOLOID, array: pg_sys::BOOLARRAYOID, length: 1, by_value: true, align: b'c' };
const INT4: Type = Type { oid: pg_sys::INT4OID, array: pg_sys::INT4ARRAYOID, length: 4, by_value: true, align: b'i' };
const INT8: Type = Type { oid: pg_sys::INT8OID, array: pg_sys::INT8ARRAYOID, length: 8, by_value: true, align: b'd' };
const OID: Type = Type { oid: pg_sys::OIDOID, array: pg_sys::OIDARRAYOID, ..INT4 };
const TIME: Type = Type { oid: pg_sys::TIMESTAMPTZOID, array: pg_sys::TIMESTAMPTZARRAYOID, ..INT8 };
const TEXT: Type = Type { oid: pg_sys::TEXTOID, array: pg_sys::TEXTARRAYOID, length: -1, by_value: false, align: b'i' };
const BYTEA: Type = Type { oid: pg_sys::BYTEAOID, array: pg_sys::BYTEAARRAYOID, ..TEXT };
const TID: Type = Type { oid: pg_sys::TIDOID, array: pg_sys::TIDARRAYOID, length: 6, by_value: false, align: b's' };

pub trait ToSql {
    const TYPE: Type;
    fn datum(&self) -> Option<Datum>;
}

macro_rules! to_sql {
    ($($rust:ty: $sql:expr => |$value:ident| $datum:expr;)*) => {$(
        impl ToSql for $rust {
            const TYPE: Type = $sql;
            fn datum(&self) -> Option<Datum> {
                let $value = self;
                Some($datum)
            }
        }
    )*};
}

to_sql! {
    bool: BOOL => |value| Datum::from(*value);
    i32: INT4 => |value| Datum::from(*value);
    Oid: OID => |value| Datum::from(*value);
    i64: INT8 => |value| Datum::from(*value);
    Time: TIME => |value| Datum::from(value.0.saturating_sub(EPOCH_MICROS));
    [u8]: BYTEA => |value| new_varlena(value);
    str: TEXT => |value| new_varlena(&encoding::to_server(value));
    String: TEXT => |value| new_varlena(&encoding::to_server(value));
    Arc<str>: TEXT => |value| new_varlena(&encoding::to_server(value));
    Tid: TID => |value| {
        // SAFETY: palloc returns aligned memory of that size, or does not return.
        unsafe {
            let copy = pg_sys::palloc(size_of::<Tid>()).cast::<pg_sys::ItemPointerData>();
            copy.write(value.0);
            Datum::from(copy)
        }
    };
}

impl<T: ToSql + ?Sized> ToSql for &T {
    const TYPE: Type = T::TYPE;
    fn datum(&self) -> Option<Datum> {
        (**self).datum()
    }
}

impl<T: ToSql> ToSql for Option<T> {
    const TYPE: Type = T::TYPE;
    fn datum(&self) -> Option<Datum> {
        self.as_ref()?.datum()
    }
}

fn new_varlena(bytes: &[u8]) -> Datum {
    let length = bytes.len().try_into().expect("a value is under 1 GB");
    // SAFETY: this copies `length` bytes into a new varlena, and text and bytea are laid out alike.
    Datum::from(unsafe { pg_sys::cstring_to_text_with_len(bytes.as_ptr().cast(), length) })
}

pub trait FromSql: Sized {
    /// Panics if the value has another type.
    fn from_sql(value: Value) -> Option<Self>;
}

macro_rules! from_sql {
    ($($rust:ty => |$value:ident| $convert:expr;)*) => {$(
        impl FromSql for $rust {
            fn from_sql($value: Value) -> Option<Self> {
                Some($convert)
            }
        }
    )*};
}

from_sql! {
    bool => |value| value.datum_of(BOOL.oid)?.value() as u8 != 0;
    i32 => |value| value.datum_of(INT4.oid)?.value() as i32;
    i64 => |value| value.datum_of(INT8.oid)?.value() as i64;
    Oid => |value| {
        let is_oid = [OID.oid, pg_sys::REGCLASSOID, pg_sys::REGROLEOID].contains(&value.oid);
        (value.datum_of(if is_oid { value.oid } else { OID.oid })?.value() as u32).into()
    };
    pg_sys::TransactionId => |value| (value.datum_of(pg_sys::XIDOID)?.value() as u32).into();
    Time => |value| Time((value.datum_of(TIME.oid)?.value() as i64).saturating_add(EPOCH_MICROS));
    Vec<u8> => |value| value.bytes()?.into_owned();
    String => |value| String::from_utf8_lossy(&value.bytes()?).into_owned();
    Arc<str> => |value| String::from_utf8_lossy(&value.bytes()?).into();
    // SAFETY: rows are read while SPI is connected, and a composite is a varlena. The copy is made outside SPI's memory.
    Record => |value| Record(Value { datum: Some(unsafe { pg_sys::SPI_datumTransfer(value.datum?, false, -1) }), ..value });
    // SAFETY: a datum of type tid points to one.
    Tid => |value| Tid(unsafe { value.datum_of(TID.oid)?.cast_mut_ptr::<pg_sys::ItemPointerData>().read() });
}

impl Value {
    pub const VOID: Self = Self { oid: pg_sys::VOIDOID, datum: Some(Datum::null()) };

    pub fn of<T: ToSql>(value: T) -> Self {
        Self { oid: T::TYPE.oid, datum: value.datum() }
    }

    pub fn array<T: ToSql>(items: impl IntoIterator<Item = T>) -> Self {
        let split = |item: T| item.datum().map_or((Datum::null(), true), |datum| (datum, false));
        let (mut datums, mut nulls): (Vec<_>, Vec<_>) = items.into_iter().map(split).unzip();
        let Type { oid, array, length, by_value, align } = T::TYPE;
        let (mut size, mut lower_bound) = (datums.len() as i32, 1);
        // SAFETY: both vectors have `size` elements, and each datum has the type that is described.
        let built = unsafe {
            let (datums, nulls) = (datums.as_mut_ptr(), nulls.as_mut_ptr());
            pg_sys::construct_md_array(
                datums,
                nulls,
                1,
                &mut size,
                &mut lower_bound,
                oid,
                length,
                by_value,
                align as c_char,
            )
        };
        Self { oid: array, datum: Some(built.into()) }
    }

    pub fn json(json: &serde_json::Value) -> Self {
        Self { oid: pg_sys::JSONOID, datum: json.to_string().datum() }
    }

    pub fn jsonb(json: &serde_json::Value) -> Self {
        Self::parse(pg_sys::JSONBOID, &json.to_string())
    }

    /// Reads text as a literal of that type would be read.
    pub(super) fn parse(oid: Oid, text: &str) -> Self {
        let text = CString::new(encoding::to_server(text)).expect("text from the database has no NUL");
        let (mut function, mut parameter) = (Oid::INVALID, Oid::INVALID);
        // SAFETY: this is the type's own input function, which does not change its argument.
        let datum = unsafe {
            pg_sys::getTypeInputInfo(oid, &mut function, &mut parameter);
            pg_sys::OidInputFunctionCall(function, text.as_ptr().cast_mut(), parameter, -1)
        };
        Self { oid, datum: Some(datum) }
    }

    pub fn get<T: FromSql>(self) -> Option<T> {
        T::from_sql(self)
    }

    pub fn is_null(self) -> bool {
        self.datum.is_none()
    }

    pub fn is_boolean(self) -> bool {
        self.oid == BOOL.oid
    }

    pub(super) fn datum_of(self, oid: Oid) -> Option<Datum> {
        assert_eq!(self.oid, oid, "a SQL value has an unexpected type");
        self.datum
    }

    fn is_text(self) -> bool {
        [pg_sys::TEXTOID, pg_sys::VARCHAROID, pg_sys::BPCHAROID, pg_sys::JSONOID].contains(&self.oid)
    }

    /// The bytes of a bytea, and for any other type its text in UTF-8.
    pub fn bytes(&self) -> Option<Cow<'_, [u8]>> {
        let datum = self.datum?;
        if !self.is_text() && self.oid != BYTEA.oid {
            let (mut function, mut is_varlena) = (Oid::INVALID, false);
            // SAFETY: this is the type's own output function, which returns a NUL-terminated string.
            let text = unsafe {
                pg_sys::getTypeOutputInfo(self.oid, &mut function, &mut is_varlena);
                CStr::from_ptr(pg_sys::OidOutputFunctionCall(function, datum))
            };
            return Some(encoding::to_utf8(text.to_bytes()));
        }
        // SAFETY: these types are varlenas, and the detoasted copy lives as long as this value may.
        let bytes = unsafe { varlena::varlena_to_byte_slice(pg_sys::pg_detoast_datum_packed(datum.cast_mut_ptr())) };
        Some(if self.is_text() { encoding::to_utf8(bytes) } else { bytes.into() })
    }

    /// What `to_json` makes of the value. That may call users' casts, so do it with the caller's rights.
    pub fn to_json(self) -> Self {
        let Some(datum) = self.datum else { return Self { oid: pg_sys::JSONOID, datum: None } };
        // SAFETY: to_json learns its argument's type from the call expression, so one is made up for it.
        let json = unsafe {
            let (mut function, to_json) = (pg_sys::FmgrInfo::default(), Oid::from(TO_JSON_OID));
            pg_sys::fmgr_info(to_json, &mut function);
            let arguments = pg_sys::lappend(null_mut(), pg_sys::makeNullConst(self.oid, -1, Oid::INVALID).cast());
            let form = pg_sys::CoercionForm::COERCE_EXPLICIT_CALL;
            function.fn_expr =
                pg_sys::makeFuncExpr(to_json, pg_sys::JSONOID, arguments, Oid::INVALID, Oid::INVALID, form).cast();
            pg_sys::FunctionCall1Coll(&mut function, Oid::INVALID, datum)
        };
        Self { oid: pg_sys::JSONOID, datum: Some(json) }
    }

    /// Text is taken to hold JSON already; everything else is converted.
    pub fn into_json_text(self) -> Self {
        // SAFETY: this is a catalog lookup that takes any type.
        let base = Self { oid: unsafe { pg_sys::getBaseType(self.oid) }, ..self };
        if base.is_text() || base.oid == pg_sys::JSONBOID { base } else { self.to_json() }
    }
}

/// Built-in functions keep their OIDs in every version.
const TO_JSON_OID: u32 = 3176;
