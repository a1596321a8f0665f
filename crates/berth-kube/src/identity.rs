//! Reads an object's key and version, and stops there. They come near its start, and passing over the rest would cost as
//! much as decoding it.

use std::fmt;

use berth_core::model::{Key, Name};
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, Visitor};

pub fn identify(json: &str, is_namespaced: bool) -> serde_json::Result<(Key, String)> {
    let mut found = Found { namespace: (!is_namespaced).then(Name::default), name: None, version: None };
    let result = Fields(&mut found, Level::Object).deserialize(&mut serde_json::Deserializer::from_str(json));
    // serde_json objects to the fields that are left unread.
    if found.version.is_none() && found.name.is_none() {
        result?;
    }
    let key = Key::new(found.namespace.unwrap_or_default(), found.name.unwrap_or_default());
    Ok((key, found.version.unwrap_or_default()))
}

struct Found {
    namespace: Option<Name>,
    name: Option<Name>,
    version: Option<String>,
}

impl Found {
    fn is_complete(&self) -> bool {
        self.namespace.is_some() && self.name.is_some() && self.version.is_some()
    }
}

#[derive(Clone, Copy)]
enum Level {
    Object,
    Metadata,
}

struct Fields<'a>(&'a mut Found, Level);

impl<'de> DeserializeSeed<'de> for Fields<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Fields<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let Self(found, level) = self;
        while let Some(key) = map.next_key::<Name>()? {
            match (level, key.as_str()) {
                (Level::Object, "metadata") => return map.next_value_seed(Fields(found, Level::Metadata)),
                (Level::Metadata, "namespace") => found.namespace = map.next_value()?,
                (Level::Metadata, "name") => found.name = map.next_value()?,
                (Level::Metadata, "resourceVersion") => found.version = map.next_value()?,
                _ => _ = map.next_value::<IgnoredAny>()?,
            }
            if found.is_complete() {
                return Ok(());
            }
        }
        match level {
            Level::Object => Err(Error::missing_field("metadata")),
            Level::Metadata => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fields_may_come_in_any_order_and_a_bookmark_has_only_a_version() {
        let pod = r#"{"kind":"Pod","metadata":{"resourceVersion":"7","name":"a","uid":"u","namespace":"b"},"spec":{}}"#;
        assert_eq!(identify(pod, true).unwrap(), (Key::new("b", "a"), "7".into()));
        let node = r#"{"spec":{"name":"x"},"metadata":{"name":"n","resourceVersion":"8","labels":{}}}"#;
        assert_eq!(identify(node, false).unwrap(), (Key::cluster_wide("n"), "8".into()));
        let bookmark = r#"{"metadata":{"resourceVersion":"9"},"spec":{"containers":null}}"#;
        assert_eq!(identify(bookmark, true).unwrap(), (Key::new("", ""), "9".into()));
        assert!(identify(r#"{"kind":"Pod"}"#, true).is_err());
    }
}
