//! A row's columns, from which serde reads a struct as it would from the row's JSON. That JSON costs more than the query.

use std::borrow::Cow;

use serde::de::value::{BorrowedStrDeserializer, MapDeserializer};
use serde::de::{DeserializeOwned, Deserializer, IntoDeserializer, Visitor};
use serde_json::{Error, Result};

use super::json::without_reserved_keys;
use super::time::Time;

/// The value of a column that is not NULL.
pub enum Column<'a> {
    Text(Cow<'a, str>),
    Integer(i64),
    Time(Time),
    Json(Cow<'a, str>),
}

impl<'a> Column<'a> {
    pub fn json(json: Cow<'a, str>) -> Self {
        // 0.1.0 let an option have such a key.
        match without_reserved_keys(&json) {
            Cow::Owned(changed) => Self::Json(changed.into()),
            Cow::Borrowed(_) => Self::Json(json),
        }
    }
}

pub fn read<'a, T: DeserializeOwned>(columns: impl Iterator<Item = (&'a str, &'a Column<'a>)>) -> Result<T> {
    T::deserialize(MapDeserializer::new(columns.map(|(name, column)| (BorrowedStrDeserializer::new(name), column))))
}

impl<'de> IntoDeserializer<'de, Error> for &'de Column<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for &'de Column<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self {
            Column::Text(text) => visitor.visit_borrowed_str(text),
            Column::Integer(number) => visitor.visit_i64(*number),
            Column::Time(time) => visitor.visit_newtype_struct(time.0.into_deserializer()),
            Column::Json(json) => serde_json::Deserializer::from_str(json).deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self {
            Column::Json(json) => serde_json::Deserializer::from_str(json).deserialize_option(visitor),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        match self {
            Column::Text(text) => visitor.visit_enum(BorrowedStrDeserializer::new(text)),
            Column::Json(json) => serde_json::Deserializer::from_str(json).deserialize_enum(name, variants, visitor),
            _ => self.deserialize_any(visitor),
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct newtype_struct seq tuple
        tuple_struct map struct identifier ignored_any
    }
}
