//! A deserializer for tests that finds out which fields a type reads.

use serde::{
    Deserialize, Deserializer,
    de::{
        IntoDeserializer, Visitor,
        value::{MapDeserializer, SeqDeserializer},
    },
    forward_to_deserialize_any,
};

/// What a type asked the deserializer for. It travels as the error, which ends the probe.
#[derive(Debug, thiserror::Error)]
#[error("{self:?}")]
pub enum Found {
    /// A struct with this name and these fields, aliases included.
    Struct(&'static str, &'static [&'static str]),
    /// A map with any keys. serde also asks for one for a struct with a flattened field.
    Map,
    /// A string, a number, or a value that is skipped.
    Leaf,
}

impl serde::de::Error for Found {
    fn custom<T: std::fmt::Display>(_: T) -> Self {
        Self::Leaf
    }
}

/// What `T` reads at this path of field names. Lists and options are looked through.
pub fn probe<T: for<'de> Deserialize<'de>>(path: &[&str]) -> Found {
    T::deserialize(Probe(path)).err().unwrap_or(Found::Leaf)
}

struct Probe<'a>(&'a [&'a str]);

impl IntoDeserializer<'_, Found> for Probe<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Found;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Found> {
        let (field, rest) = self.0.split_first().ok_or(Found::Struct(name, fields))?;
        visitor.visit_map(MapDeserializer::new(std::iter::once((*field, Probe(rest)))))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Found> {
        visitor.visit_seq(SeqDeserializer::new(std::iter::once(self)))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Found> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Found> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Found> {
        let (key, rest) = self.0.split_first().ok_or(Found::Map)?;
        visitor.visit_map(MapDeserializer::new(std::iter::once((*key, Probe(rest)))))
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Found> {
        Err(Found::Leaf)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct tuple
        tuple_struct enum identifier ignored_any
    }
}
