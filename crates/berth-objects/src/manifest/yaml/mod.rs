//! One YAML document as a serde deserializer, read as kubectl reads it.
//!
//! kubectl's parser is a port of libyaml, which takes some text that YAML 1.2 forbids, such as `[-f, -]`. So this
//! uses libyaml too. It yields only events: [`tokens`] expands their aliases, and [`scalar`] gives them types.

mod scalar;
mod tokens;

use std::{cell::Cell, io::BufRead};

use serde::{
    Deserializer,
    de::{DeserializeSeed, Error as _, IntoDeserializer, MapAccess, SeqAccess, Visitor, value::Error},
    forward_to_deserialize_any,
};
use serde_json::Value;

use self::tokens::{Kind, Token, Tokens};

pub struct Document<'a, R>(Tokens<'a, R>);

impl<'a, R: BufRead> Document<'a, R> {
    /// `line` is kept at the line of the latest key, value or syntax error.
    pub fn new(text: R, first_line: u32, line: &'a Cell<u32>) -> Self {
        Self(Tokens::new(text, first_line, line))
    }

    /// Checks that nothing follows the value that has been read.
    pub fn end(&mut self) -> Result<(), Error> {
        self.0.next().map(drop)
    }

    /// Takes the token that ends a sequence or a mapping, if that comes next.
    fn is_at_end(&mut self) -> Result<bool, Error> {
        let token = self.0.next()?;
        let is_end = matches!(token.kind, Kind::End);
        if !is_end {
            self.0.put_back([token]);
        }
        Ok(is_end)
    }

    /// Puts the entries of a merge key's mappings in its place. A later entry then wins, whether it was merged or
    /// not, and of a list of mappings the first wins.
    fn merge(&mut self) -> Result<(), Error> {
        let first = self.0.next()?;
        let is_list = matches!(first.kind, Kind::Sequence);
        let mut mappings = Vec::new();
        if is_list {
            while !self.is_at_end()? {
                mappings.push(self.0.take_mapping()?);
            }
        } else {
            self.0.put_back([first]);
            mappings.push(self.0.take_mapping()?);
        }
        for entries in mappings {
            self.0.put_back(entries);
        }
        Ok(())
    }
}

impl<'de, R: BufRead> Deserializer<'de> for &mut Document<'_, R> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0.next()?.kind {
            Kind::Scalar(scalar) => scalar.value().deserialize_any(visitor).map_err(Error::custom),
            Kind::Sequence => visitor.visit_seq(self),
            Kind::Mapping => visitor.visit_map(self),
            Kind::End => visitor.visit_unit(),
        }
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl<'de, R: BufRead> SeqAccess<'de> for Document<'_, R> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        if self.is_at_end()? { Ok(None) } else { seed.deserialize(self).map(Some) }
    }
}

impl<'de, R: BufRead> MapAccess<'de> for Document<'_, R> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        loop {
            let key = match self.0.next()? {
                Token { kind: Kind::End, .. } => return Ok(None),
                Token { kind: Kind::Scalar(key), .. } => key,
                _ => {
                    return Err(Error::custom(
                        "a key must be a string; if this is a template, render it first",
                    ));
                }
            };
            if key.is_merge_key() {
                self.merge()?;
                continue;
            }
            let text = match key.value() {
                Value::String(text) => text,
                other => other.to_string(),
            };
            return seed.deserialize(text.into_deserializer()).map(Some);
        }
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self)
    }
}
