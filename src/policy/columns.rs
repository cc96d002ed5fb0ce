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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::policy::endpoint::StoredEndpoint;

    fn row() -> Vec<(&'static str, Column<'static>)> {
        let (text, json) =
            (|text: &'static str| Column::Text(text.into()), |json: &'static str| Column::json(json.into()));
        vec![
            ("id", text("ep_1")),
            ("tenant_id", text("a\"c\\mé")),
            ("filter", json(r#"{"data.id": 123456789012345678901234567890, "data.price": 0.10}"#)),
            ("transform", json("null")),
            ("envelope", json("false")),
            ("max_in_flight", json("8")),
            ("signing", text("ed25519")),
            ("status", json(r#""paused""#)),
            ("secret", text("whsk_new")),
            ("previous_secrets", json(r#"[{"secret": "old", "expires_at": "1970-01-01T05:30:04.5+05:30"}]"#)),
            ("file_backed", json("[]")),
            ("health_epoch", Column::Integer(9_007_199_254_740_993)),
            ("verified_at", Column::Time(Time(-7))),
            ("created_at", Column::Time(Time(1_000_001))),
            ("created_seq", Column::Integer(i64::MAX)),
            ("disabled_periods", json("[]")),
            ("a_later_column", Column::Time(Time(0))),
        ]
    }

    fn endpoint(row: &[(&str, Column)]) -> Result<StoredEndpoint> {
        read(row.iter().map(|(name, column)| (*name, column)))
    }

    #[test]
    fn a_struct_is_the_same_as_from_the_rows_json() {
        let member = |(name, column): &(&str, Column)| match column {
            Column::Text(text) => format!(r#""{name}":{}"#, json!(text)),
            Column::Integer(number) => format!(r#""{name}":{number}"#),
            Column::Time(time) => format!(r#""{name}":{}"#, json!(time)),
            Column::Json(json) => format!(r#""{name}":{json}"#),
        };
        let whole = format!("{{{}}}", row().iter().map(member).collect::<Vec<_>>().join(","));
        assert_eq!(json!(endpoint(&row()).unwrap()), json!(serde_json::from_str::<StoredEndpoint>(&whole).unwrap()));
    }

    #[test]
    fn a_column_of_another_kind_is_refused() {
        for (name, wrong) in [
            ("id", Column::Integer(1)),
            ("signing", Column::Text("rsa".into())),
            ("signing", Column::Integer(0)),
            ("max_in_flight", Column::Integer(-1)),
            ("created_at", Column::Integer(1)),
            ("created_at", Column::json("1".into())),
            ("previous_secrets", Column::json("{}".into())),
        ] {
            let mut row = row();
            row.iter_mut().find(|(known, _)| *known == name).unwrap().1 = wrong;
            assert!(endpoint(&row).is_err(), "{name}");
        }
    }
}
