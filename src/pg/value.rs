//! SQL values that know their type, and their conversions to and from Rust.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char};
use std::marker::PhantomData;
use std::sync::Arc;

use pgrx::pg_sys::{self, Datum, Oid};
use pgrx::varlena;

use super::encoding;
use super::owned_datum::OwnedDatum;
use crate::policy::time::Time;

/// From the Unix epoch to Postgres's.
const EPOCH_MICROS: i64 = 946_684_800_000_000;

/// Either owns its datum, or borrows it from the call or row that `'a` stands for. None points into the current
/// memory context, which Postgres may reset while Rust still has the value.
#[derive(Clone)]
pub struct Value<'a> {
    pub(super) oid: Oid,
    content: Option<Content<'a>>,
}

#[derive(Clone)]
enum Content<'a> {
    /// The value itself if its type is passed by value, and else a pointer that is valid for `'a`.
    Datum(Datum, PhantomData<&'a ()>),
    Owned(OwnedDatum),
}

/// A row's address in its table. Unless the row is locked, another may have taken its place.
#[derive(Clone, Copy)]
pub struct Tid(pub(super) pg_sys::ItemPointerData);

/// A copy of a composite value, which outlives the query that gave it.
pub struct Record(pub Value<'static>);

/// A type, with what an array of it needs.
pub struct Type {
    oid: Oid,
    array: Oid,
    length: i32,
    by_value: bool,
    align: u8,
}

const BOOL: Type = Type { oid: pg_sys::BOOLOID, array: pg_sys::BOOLARRAYOID, length: 1, by_value: true, align: b'c' };
const INT2: Type = Type { oid: pg_sys::INT2OID, array: pg_sys::INT2ARRAYOID, length: 2, by_value: true, align: b's' };
const INT4: Type = Type { oid: pg_sys::INT4OID, array: pg_sys::INT4ARRAYOID, length: 4, by_value: true, align: b'i' };
const INT8: Type = Type { oid: pg_sys::INT8OID, array: pg_sys::INT8ARRAYOID, length: 8, by_value: true, align: b'd' };
const OID: Type = Type { oid: pg_sys::OIDOID, array: pg_sys::OIDARRAYOID, ..INT4 };
const TIME: Type = Type { oid: pg_sys::TIMESTAMPTZOID, array: pg_sys::TIMESTAMPTZARRAYOID, ..INT8 };
const TEXT: Type = Type { oid: pg_sys::TEXTOID, array: pg_sys::TEXTARRAYOID, length: -1, by_value: false, align: b'i' };
const BYTEA: Type = Type { oid: pg_sys::BYTEAOID, array: pg_sys::BYTEAARRAYOID, ..TEXT };
const TID: Type = Type { oid: pg_sys::TIDOID, array: pg_sys::TIDARRAYOID, length: 6, by_value: false, align: b's' };

pub trait ToSql {
    const TYPE: Type;
    fn to_sql(&self) -> Value<'static>;
}

macro_rules! to_sql {
    ($($rust:ty: $sql:expr => |$value:ident| $content:expr;)*) => {$(
        impl ToSql for $rust {
            const TYPE: Type = $sql;
            fn to_sql(&self) -> Value<'static> {
                let $value = self;
                Value { oid: Self::TYPE.oid, content: Some($content) }
            }
        }
    )*};
}

to_sql! {
    bool: BOOL => |value| by_value(*value);
    i16: INT2 => |value| by_value(*value);
    i32: INT4 => |value| by_value(*value);
    Oid: OID => |value| by_value(*value);
    i64: INT8 => |value| by_value(*value);
    Time: TIME => |value| by_value(value.0.saturating_sub(EPOCH_MICROS));
    [u8]: BYTEA => |value| Content::Owned(OwnedDatum::varlena(value));
    str: TEXT => |value| text(value);
    String: TEXT => |value| text(value);
    Arc<str>: TEXT => |value| text(value);
    Tid: TID => |value| {
        let pg_sys::ItemPointerData { ip_blkid: block, ip_posid: place } = value.0;
        Content::Owned(OwnedDatum::new(&[block.bi_hi, block.bi_lo, place].map(u16::to_ne_bytes).each_ref().map(|part| &part[..])))
    };
}

impl<T: ToSql + ?Sized> ToSql for &T {
    const TYPE: Type = T::TYPE;
    fn to_sql(&self) -> Value<'static> {
        (**self).to_sql()
    }
}

impl ToSql for [String] {
    const TYPE: Type = Type { oid: TEXT.array, ..TEXT };
    fn to_sql(&self) -> Value<'static> {
        Value::array(self)
    }
}

impl<T: ToSql> ToSql for Option<T> {
    const TYPE: Type = T::TYPE;
    fn to_sql(&self) -> Value<'static> {
        self.as_ref().map_or(Value::null(T::TYPE.oid), T::to_sql)
    }
}

fn by_value(value: impl Into<Datum>) -> Content<'static> {
    Content::Datum(value.into(), PhantomData)
}

fn text(text: &str) -> Content<'static> {
    Content::Owned(OwnedDatum::varlena(&encoding::to_server(text)))
}

/// The strict check is the quicker one, and only a SQL_ASCII database can fail it.
pub(super) fn as_text(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::from)
}

pub trait FromSql: Sized {
    /// Panics if the value has another type.
    fn from_sql(value: &Value) -> Option<Self>;
}

macro_rules! from_sql {
    ($($rust:ty => |$value:ident| $convert:expr;)*) => {$(
        impl FromSql for $rust {
            fn from_sql($value: &Value) -> Option<Self> {
                Some($convert)
            }
        }
    )*};
}

from_sql! {
    bool => |value| value.datum_of(BOOL.oid)?.value() as u8 != 0;
    i16 => |value| value.datum_of(INT2.oid)?.value() as i16;
    i32 => |value| value.datum_of(INT4.oid)?.value() as i32;
    i64 => |value| value.datum_of(INT8.oid)?.value() as i64;
    Oid => |value| {
        let is_oid = [OID.oid, pg_sys::REGCLASSOID, pg_sys::REGROLEOID].contains(&value.oid);
        (value.datum_of(if is_oid { value.oid } else { OID.oid })?.value() as u32).into()
    };
    pg_sys::TransactionId => |value| (value.datum_of(pg_sys::XIDOID)?.value() as u32).into();
    Time => |value| Time((value.datum_of(TIME.oid)?.value() as i64).saturating_add(EPOCH_MICROS));
    Vec<u8> => |value| value.with_bytes(|bytes| bytes.into_owned())?;
    String => |value| value.with_bytes(|bytes| as_text(&bytes).into_owned())?;
    Arc<str> => |value| value.with_bytes(|bytes| as_text(&bytes).into())?;
    // SAFETY: the catalog lookup takes any type. A composite is a varlena, and points to no TOAST table.
    Record => |value| Record(unsafe {
        assert!(pg_sys::type_is_rowtype(value.oid), "a SQL value is not a composite");
        Value::copy_of_varlena(value.oid, value.datum()?)
    });
    // SAFETY: a datum of type tid points to one.
    Tid => |value| Tid(unsafe { value.datum_of(TID.oid)?.cast_mut_ptr::<pg_sys::ItemPointerData>().read() });
}

impl Value<'static> {
    pub const VOID: Self = Self { oid: pg_sys::VOIDOID, content: Some(Content::Datum(Datum::null(), PhantomData)) };

    pub fn of<T: ToSql>(value: T) -> Self {
        value.to_sql()
    }

    pub(super) fn null(oid: Oid) -> Self {
        Self { oid, content: None }
    }

    /// # Safety
    /// `datum` must be a varlena of that type.
    pub(super) unsafe fn copy_of_varlena(oid: Oid, datum: Datum) -> Self {
        // SAFETY: the caller has promised it.
        Self { oid, content: Some(Content::Owned(unsafe { OwnedDatum::copy_of_varlena(datum) })) }
    }

    /// The text must be in the server's encoding.
    pub(super) fn json_text(text: &[u8]) -> Self {
        Self { oid: pg_sys::JSONOID, content: Some(Content::Owned(OwnedDatum::varlena(text))) }
    }

    pub fn array<T: ToSql>(items: impl IntoIterator<Item = T>) -> Self {
        let Type { oid, array, length, by_value, align } = T::TYPE;
        let items: Vec<_> = items.into_iter().map(Self::of).collect();
        let split = |item: &Self| item.datum_of(oid).map_or((Datum::null(), true), |datum| (datum, false));
        let (mut datums, mut nulls): (Vec<_>, Vec<_>) = items.iter().map(split).unzip();
        let (mut size, mut lower_bound) = (datums.len() as i32, 1);
        // SAFETY: both vectors have `size` elements, and each datum has the type that is described. The result is a
        // varlena of its own.
        unsafe {
            let (datums, nulls) = (datums.as_mut_ptr(), nulls.as_mut_ptr());
            let built = pg_sys::construct_md_array(
                datums,
                nulls,
                1,
                &mut size,
                &mut lower_bound,
                oid,
                length,
                by_value,
                align as c_char,
            );
            drop(items);
            let copy = Self::copy_of_varlena(array, built.into());
            pg_sys::pfree(built.cast());
            copy
        }
    }

    pub fn array_or_null<T: ToSql>(items: impl IntoIterator<Item = T>) -> Self {
        let mut items = items.into_iter().peekable();
        if items.peek().is_some() { Self::array(items) } else { Self::null(T::TYPE.array) }
    }

    pub fn json(json: &serde_json::Value) -> Self {
        Self { oid: pg_sys::JSONOID, content: Some(text(&json.to_string())) }
    }

    pub fn jsonb_or_null(json: Option<&serde_json::Value>) -> Self {
        json.map_or(Self::null(pg_sys::JSONBOID), Self::jsonb)
    }

    pub fn jsonb(json: &serde_json::Value) -> Self {
        // SAFETY: jsonb's input function returns a varlena.
        unsafe { Self::copy_of_varlena(pg_sys::JSONBOID, parse(pg_sys::JSONBOID, &json.to_string())) }
    }

    /// Reads text as a literal of that type would be read.
    pub(super) fn parse_as<T: FromSql>(oid: Oid, text: &str) -> Option<T> {
        // SAFETY: the datum has that type, and is read before the memory context can change.
        unsafe { Value::borrowed(oid, Some(parse(oid, text))) }.get()
    }
}

/// The result is in the current memory context.
fn parse(oid: Oid, text: &str) -> Datum {
    let text = CString::new(encoding::to_server(text)).expect("text from the database has no NUL");
    let (mut function, mut parameter) = (Oid::INVALID, Oid::INVALID);
    // SAFETY: this is the type's own input function, which does not change its argument.
    unsafe {
        pg_sys::getTypeInputInfo(oid, &mut function, &mut parameter);
        pg_sys::OidInputFunctionCall(function, text.as_ptr().cast_mut(), parameter, -1)
    }
}

impl Value<'_> {
    /// # Safety
    /// `datum` must have that type, and stay valid for the lifetime that the caller gives the value.
    pub(super) unsafe fn borrowed(oid: Oid, datum: Option<Datum>) -> Self {
        Self { oid, content: datum.map(|datum| Content::Datum(datum, PhantomData)) }
    }

    /// The opposite of `to_literal`.
    ///
    /// # Safety
    /// The current memory context must last for the lifetime that the caller gives the value.
    pub(super) unsafe fn from_literal(oid: Oid, text: Option<&str>) -> Self {
        // SAFETY: the type's input function makes the datum, in that context.
        unsafe { Self::borrowed(oid, text.map(|text| parse(oid, text))) }
    }

    /// What its type's output function makes of it.
    pub fn to_literal(&self) -> Option<String> {
        let (datum, mut function, mut is_varlena) = (self.datum()?, Oid::INVALID, false);
        // SAFETY: this is the type's own output function, which returns a NUL-terminated string.
        let text = unsafe {
            pg_sys::getTypeOutputInfo(self.oid, &mut function, &mut is_varlena);
            CStr::from_ptr(pg_sys::OidOutputFunctionCall(function, datum))
        };
        Some(String::from_utf8_lossy(&encoding::to_utf8(text.to_bytes())).into_owned())
    }

    pub fn get<T: FromSql>(&self) -> Option<T> {
        T::from_sql(self)
    }

    pub fn is_null(&self) -> bool {
        self.content.is_none()
    }

    pub fn is_boolean(&self) -> bool {
        self.oid == BOOL.oid
    }

    /// Valid for as long as this value is.
    pub(super) fn datum(&self) -> Option<Datum> {
        self.content.as_ref().map(|content| match content {
            Content::Datum(datum, _) => *datum,
            Content::Owned(owned) => owned.datum(),
        })
    }

    pub(super) fn datum_of(&self, oid: Oid) -> Option<Datum> {
        assert!(
            self.oid == oid || self.oid == pg_sys::UNKNOWNOID && self.is_null(),
            "a SQL value has an unexpected type"
        );
        self.datum()
    }

    /// For the result of a SQL function. What the value owns is copied to the current memory context.
    pub(super) fn into_result(self) -> Option<Datum> {
        self.content.map(|content| match content {
            Content::Datum(datum, _) => datum,
            Content::Owned(owned) => owned.copy_to_current_context(),
        })
    }

    pub(super) fn is_text(&self) -> bool {
        [pg_sys::TEXTOID, pg_sys::VARCHAROID, pg_sys::BPCHAROID, pg_sys::JSONOID].contains(&self.oid)
    }

    /// The bytes of a bytea, and for any other type its text in UTF-8. They may be in the current memory context, so
    /// `copy` must not call Postgres.
    pub(super) fn with_bytes<T>(&self, copy: impl FnOnce(Cow<[u8]>) -> T) -> Option<T> {
        // SAFETY: they are not kept beyond `copy`.
        unsafe { self.bytes() }.map(copy)
    }

    /// # Safety
    /// The datum and the current memory context must last for the lifetime that the caller gives the bytes.
    pub(super) unsafe fn bytes<'a>(&self) -> Option<Cow<'a, [u8]>> {
        let datum = self.datum()?;
        if !self.is_text() && self.oid != BYTEA.oid {
            let (mut function, mut is_varlena) = (Oid::INVALID, false);
            // SAFETY: this is the type's own output function, which returns a NUL-terminated string.
            let text = unsafe {
                pg_sys::getTypeOutputInfo(self.oid, &mut function, &mut is_varlena);
                CStr::from_ptr(pg_sys::OidOutputFunctionCall(function, datum))
            };
            return Some(encoding::to_utf8(text.to_bytes()));
        }
        // SAFETY: these types are varlenas, and a detoasted copy is in the current memory context.
        let bytes = unsafe { varlena::varlena_to_byte_slice(pg_sys::pg_detoast_datum_packed(datum.cast_mut_ptr())) };
        Some(if self.is_text() { encoding::to_utf8(bytes) } else { bytes.into() })
    }
}
