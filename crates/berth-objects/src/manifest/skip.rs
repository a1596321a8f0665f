//! Passes over a value that is not kept, and holds it to the same limits as any other.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::limits::{Meter, inner_depth};

#[derive(Clone, Copy)]
pub struct Skip<'a> {
    pub meter: &'a Meter,
    pub depth: usize,
}

impl Skip<'_> {
    fn inner<E: Error>(self) -> Result<Self, E> {
        self.count(0)?;
        Ok(Self { depth: inner_depth(self.depth)?, ..self })
    }

    fn count<E: Error>(self, text_bytes: usize) -> Result<(), E> {
        self.meter.count_content(1 + text_bytes).map_err(E::custom)
    }
}

impl<'de> DeserializeSeed<'de> for Skip<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

macro_rules! visit_scalars {
    ($($method:ident($($scalar:ty)?)),*) => {$(
        fn $method<E: Error>(self $(, _: $scalar)?) -> Result<(), E> {
            self.count(0)
        }
    )*};
}

impl<'de> Visitor<'de> for Skip<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    visit_scalars!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_unit(),
        visit_none()
    );

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        self.count(text.len())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<(), A::Error> {
        let inner = self.inner()?;
        while sequence.next_element_seed(inner)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let inner = self.inner()?;
        while map.next_entry_seed(inner, inner)?.is_some() {}
        Ok(())
    }
}
