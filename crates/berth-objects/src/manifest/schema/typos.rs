//! Finds misspelt or misplaced fields and values, which scheduling would otherwise ignore in silence.
//!
//! A newer Kubernetes has fields that berth has never heard of. So an unknown field is a typo only if
//! it looks like one, or if it is written by hand in one of the few types that hardly ever grow.

use std::{
    collections::VecDeque,
    fmt::{self, Write},
};

use serde_json::Value;

use super::{
    fields::{self, Content, Role, Type, Unlisted},
    identify::{is_custom, is_read, type_of},
    snapshot, spelling,
};
use crate::{kinds, raw};

/// The most typos reported for one object. More would only hide the first.
const MAX_TYPOS: usize = 20;
/// Fields that are never suggested for a misplaced field, since `containers` is far more likely.
const UNLIKELY_PARENTS: [&str; 2] = ["initContainers", "overhead"];

/// The typos in an object, each as a path such as `spec.containers[0].resource`, a colon and a message. Call this
/// before [`slim`](super::slim), which drops unknown fields.
pub fn typos(object: &Value) -> Vec<String> {
    if let Some(typo) = wrong_type(object) {
        return vec![typo];
    }
    let mut walk = Walk {
        is_stored: raw::is_stored(object),
        path: String::new(),
        levels: Vec::new(),
        typos: Vec::new(),
    };
    if let Some(of) = type_of(object) {
        walk.value(object, of);
    }
    walk.typos
}

/// A mistake in `kind` or `apiVersion`, which would cause the whole object to be ignored.
fn wrong_type(object: &Value) -> Option<String> {
    let kind = raw::kind(object);
    if snapshot::is_header(object) {
        return snapshot::fault(object);
    }
    if type_of(object).is_none() {
        // ResourceClass was a real kind, and is only two edits from ResourceClaim.
        let is_suspect = !is_custom(object) && kind != "ResourceClass";
        let meant =
            spelling::nearest(kind.trim(), fields::kinds()).filter(|meant| is_suspect && *meant != kind)?;
        return Some(format!("kind: unknown kind {kind:?}; did you mean {meant}?"));
    }
    // The first versions of this group lay claims and slices out differently.
    let version = raw::text(&object["apiVersion"]).strip_prefix("resource.k8s.io/");
    if let Some(version) =
        version.filter(|version| !["v1", "v1beta2"].contains(version) && kind != "DeviceTaintRule")
    {
        return Some(format!("apiVersion: {version} is not read; write the object as resource.k8s.io/v1"));
    }
    if is_read(object) {
        return None;
    }
    let meant = kinds::collections().find(|it| it.kind == kind)?;
    Some(format!("apiVersion: {} has no {kind}; did you mean {}?", object["apiVersion"], meant.api_version()))
}

struct Walk {
    /// Whether an API server has stored the object. If so, a field that resembles no known one is new and not
    /// wrong.
    is_stored: bool,
    path: String,
    /// The objects around the current field: the type of each, and the length of its path.
    levels: Vec<(&'static Type, usize)>,
    typos: Vec<String>,
}

impl Walk {
    fn value(&mut self, value: &Value, of: &'static Type) {
        if of.unlisted == Unlisted::Unchecked {
            return;
        }
        for (index, item) in raw::items(value).iter().enumerate() {
            self.at(format_args!("[{index}]"), |walk| walk.value(item, of));
        }
        self.levels.push((of, self.path.len()));
        let dot = if self.path.is_empty() { "" } else { "." };
        for (name, value) in raw::entries(value).filter(|(_, value)| !value.is_null()) {
            self.at(format_args!("{dot}{name}"), |walk| walk.field(name, value, of));
        }
        self.levels.pop();
    }

    fn at(&mut self, step: fmt::Arguments, visit: impl FnOnce(&mut Self)) {
        if self.typos.len() < MAX_TYPOS {
            let length = self.path.len();
            _ = self.path.write_fmt(step);
            visit(self);
            self.path.truncate(length);
        }
    }

    fn field(&mut self, name: &str, value: &Value, of: &'static Type) {
        let message = match of.fields.get(name) {
            None if of.unlisted == Unlisted::Amounts => self.unknown_resource(name, of),
            None => self.unknown_field(name, value, of),
            Some(field) => match (field.inner(), &field.content) {
                (Some(inner), _) => return self.value(value, inner),
                (_, Content::OneOf(choices)) => std::iter::once(value)
                    .chain(raw::items(value))
                    .find_map(|it| self.bad_choice(it, choices)),
                _ => None,
            },
        };
        self.typos.extend(message.map(|message| format!("{}: {message}", self.path)));
    }

    fn unknown_field(&self, name: &str, value: &Value, of: &Type) -> Option<String> {
        // Charts leave `resources: {}` in odd places, and ignoring an empty value loses nothing.
        if value.as_object().is_some_and(|it| it.is_empty()) || value.as_array().is_some_and(Vec::is_empty) {
            return None;
        }
        if let Some(meant) = spelling::nearest(name, of.fields.keys().copied()) {
            let matters = of.fields[meant].role != Role::Dropped;
            return matters.then(|| format!("unknown field; did you mean {meant}?"));
        }
        // Every real pod has fields that are not listed, and the search for a path reads all types.
        if fields::is_often_misplaced(name)
            && let Some(path) = self.proper_path(name)
        {
            return Some(format!("not read at this level; did you mean {path}?"));
        }
        let is_wrong = of.unlisted == Unlisted::Closed && !self.is_stored;
        is_wrong.then(|| format!("unknown field; expected {}", alternatives(of.fields.keys().copied())))
    }

    /// The nearest path at which a field of this name belongs, searching inwards first and then outwards.
    fn proper_path(&self, name: &str) -> Option<String> {
        self.levels.iter().rev().find_map(|&(of, length)| {
            let mut places = VecDeque::from([(of, self.path[..length].to_owned())]);
            while let Some((of, path)) = places.pop_front() {
                if of.fields.get(name).is_some_and(|field| field.role == Role::OftenMisplaced) {
                    return Some(format!("{path}.{name}").trim_start_matches('.').to_owned());
                }
                // Backwards, so that `requests` is suggested before `limits`.
                for (step, field) in
                    of.fields.iter().rev().filter(|(step, _)| !UNLIKELY_PARENTS.contains(step))
                {
                    let index = if ["containers", "ports", "volumes"].contains(step) { "[]" } else { "" };
                    places.extend(field.inner().map(|inner| (inner, format!("{path}.{step}{index}"))));
                }
            }
            None
        })
    }

    fn unknown_resource(&self, name: &str, of: &Type) -> Option<String> {
        if self.is_stored || ["hugepages-", "attachable-volumes-"].iter().any(|it| name.starts_with(it)) {
            return None;
        }
        let (known, is_pod_level) = (of.fields.keys().copied(), !of.fields.contains_key("ephemeral-storage"));
        Some(match spelling::resource(name, known.clone()) {
            meant if is_pod_level && meant.is_none_or(|meant| !of.fields.contains_key(meant)) => {
                "a pod's own resources hold only cpu, memory and huge pages; move it into a container".into()
            }
            Some(meant) => format!("unknown resource; did you mean {meant}?"),
            None if name.contains('/') => return None,
            None => format!("unknown resource; expected a name with a domain, {}", alternatives(known)),
        })
    }

    fn bad_choice(&self, value: &Value, choices: &[&str]) -> Option<String> {
        let written = value.as_str().filter(|text| !text.is_empty() && !choices.contains(text))?;
        match spelling::nearest(written, choices.iter().copied()) {
            Some(meant) => Some(format!("unknown value {value}; did you mean {meant}?")),
            None if self.is_stored => None,
            None => {
                Some(format!("unknown value {value}; expected {}", alternatives(choices.iter().copied())))
            }
        }
    }
}

fn alternatives<'a>(words: impl Iterator<Item = &'a str>) -> String {
    let list = words.collect::<Vec<_>>().join(", ");
    list.rsplit_once(", ").map_or_else(|| list.clone(), |(first, last)| format!("{first} or {last}"))
}
