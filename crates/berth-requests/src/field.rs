//! A value in a template together with its path, so that an error can name the field.

use std::fmt::Display;

use berth_core::model::Quantity;
use serde::Deserialize;
use serde_json::Value;

use crate::{Refusal, resource};

/// A null value reads as absent, and an absent one as empty.
pub struct Field<'a> {
    pub value: &'a Value,
    pub path: String,
}

impl<'a> Field<'a> {
    pub fn invalid(&self, message: impl Display) -> Refusal {
        let path = self.path.strip_prefix('.').unwrap_or("the object");
        Refusal { messages: vec![format!("{path}: {message}")], malformed: true }
    }

    pub fn get(&self, key: &str) -> Result<Self, Refusal> {
        self.typed(Value::as_object, "a map")?;
        Ok(Self { value: &self.value[key], path: format!("{}.{key}", self.path) })
    }

    pub fn entries(&self) -> Result<Vec<(&'a str, Self)>, Refusal> {
        let entries = self.typed(Value::as_object, "a map")?.into_iter().flatten();
        let present = entries.filter(|(_, value)| !value.is_null());
        present.map(|(key, _)| Ok((key.as_str(), self.get(key)?))).collect()
    }

    pub fn items(&self) -> Result<Vec<Self>, Refusal> {
        let items = self.typed(Value::as_array, "a list")?.into_iter().flatten().enumerate();
        Ok(items.map(|(index, value)| Self { value, path: format!("{}[{index}]", self.path) }).collect())
    }

    pub fn text(&self) -> Result<&'a str, Refusal> {
        Ok(self.typed(Value::as_str, "a string")?.unwrap_or_default())
    }

    pub fn integer(&self) -> Result<Option<i64>, Refusal> {
        self.typed(Value::as_i64, "a whole number")
    }

    pub fn quantity(&self) -> Result<Quantity, Refusal> {
        if !self.value.is_string() && !self.value.is_number() {
            return Err(self.invalid("must be a quantity"));
        }
        let quantity = Quantity::deserialize(self.value).map_err(|error| self.invalid(error))?;
        resource::check_range(quantity).map_err(|error| self.invalid(error))
    }

    fn typed<T>(&self, cast: fn(&'a Value) -> Option<T>, expected: &str) -> Result<Option<T>, Refusal> {
        match cast(self.value) {
            None if !self.value.is_null() => Err(self.invalid(format_args!("must be {expected}"))),
            value => Ok(value),
        }
    }
}
