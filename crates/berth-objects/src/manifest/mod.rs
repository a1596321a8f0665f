//! Reads Kubernetes objects from files, folders and standard input, as plain JSON.
//!
//! A dump can be far larger than memory, so it is streamed: `documents` splits the text, `parse` runs a
//! parser over each document, `walk` builds one object at a time, and `reader` checks it, drops unread fields
//! and stores it.

mod documents;
mod json;
mod limits;
mod lines;
mod list;
mod packed;
mod parse;
mod reader;
pub mod schema;
mod skip;
mod unexpanded;
mod walk;
mod yaml;

use std::{fmt, sync::Arc};

use berth_core::model::Name;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

pub use self::{
    documents::decode_text,
    limits::{MAX_FILE_BYTES, MAX_OBJECTS},
    packed::Packed,
    reader::{Keep, Reader},
};
use self::{limits::Meter, lines::Lines, schema::snapshot, walk::Walk};
use crate::{kinds::Collection, raw};

/// The name that a problem gives in place of a file, for an object of a live cluster.
pub const LIVE_ORIGIN: &str = "the cluster";

/// An object, without its null fields, and where it came from.
#[derive(Clone, Debug)]
pub struct Manifest {
    pub source: Source,
    pub kind: Name,
    pub object: Packed,
}

impl Manifest {
    pub fn new(source: Source, object: &Value) -> Self {
        Self { source, kind: raw::kind(object).into(), object: Packed::new(object) }
    }
}

#[derive(Clone, Debug)]
pub struct Source {
    pub file: Arc<str>,
    lines: Lines,
}

impl Source {
    /// Reports a problem with an object from this source. Start the message with the path of the field at
    /// fault, which selects the line.
    pub fn problem(&self, object: &Value, message: impl fmt::Display) -> Problem {
        let message = message.to_string();
        let line = self.lines.find(message.split_once(": ").map_or("", |(field, _)| field));
        let object = format!("{} {}", raw::kind(object), raw::key(object)).trim().to_owned();
        Problem { file: self.file.to_string(), line, object: (!object.is_empty()).then_some(object), message }
    }
}

/// Why a file or an object was left out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Problem {
    pub file: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<String>,
    pub message: String,
}

impl Problem {
    fn new(file: &str, line: Option<u32>, message: impl fmt::Display) -> Self {
        Self { file: file.to_owned(), line, object: None, message: message.to_string() }
    }

    /// Sorts by file and line, since each stage finds its own problems but people fix a file from the top
    /// down.
    pub fn sort(problems: &mut [Self]) {
        problems.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file)?;
        if let Some(line) = self.line {
            write!(f, ":{line}")?;
        }
        if let Some(object) = &self.object {
            write!(f, ": {object}")?;
        }
        write!(f, ": {}", self.message)
    }
}

/// An item of the API server's list of a collection, with its type.
pub fn list_item(json: &str, collection: &Collection, keep: Keep) -> Result<Value, String> {
    let head = json!({"kind": collection.kind, "apiVersion": collection.api_version()});
    let (meter, mut parser) = (Meter::default(), serde_json::Deserializer::from_str(json));
    meter.count_text(json.len());
    let item = Walk::of_server(keep, &meter, &mut drop).item(&mut parser, schema::type_of(&head));
    let mut object = item.map_err(|error| error.to_string())?.ok_or("not an object")?.object;
    raw::entries(&head).for_each(|(field, value)| raw::set(&mut object, field, value.clone()));
    if keep == Keep::Slim {
        schema::slim(&mut object);
    }
    Ok(object)
}

/// The objects that could be read, in order, and what was wrong with the rest.
#[derive(Debug, Default)]
pub struct Input {
    pub manifests: Vec<Manifest>,
    pub problems: Vec<Problem>,
    /// Objects that may make pods which a simulation would lack.
    pub unexpanded: Vec<Problem>,
    /// Text that is read as kubectl reads it, and is probably not meant so.
    pub warnings: Vec<Problem>,
}

impl Input {
    /// Adds an object that comes from no file, as it is. It must have its `kind`.
    pub fn add_object(&mut self, origin: &str, object: Value) {
        self.manifests.push(Manifest::new(Source { file: origin.into(), lines: Lines::default() }, &object));
    }

    pub fn append(&mut self, mut other: Self) {
        self.manifests.append(&mut other.manifests);
        self.problems.append(&mut other.problems);
        self.unexpanded.append(&mut other.unexpanded);
        self.warnings.append(&mut other.warnings);
    }

    /// When the latest snapshot in the input was taken.
    pub fn taken_at(&self) -> Option<Timestamp> {
        self.of_kind(snapshot::KIND).filter_map(|header| snapshot::taken_at(&header)).max()
    }

    pub fn of_kind(&self, kind: &str) -> impl Iterator<Item = Value> {
        self.manifests.iter().filter(move |it| it.kind == kind).map(|manifest| manifest.object.unpack())
    }

    pub fn objects(&self) -> impl Iterator<Item = Value> {
        self.manifests.iter().map(|manifest| manifest.object.unpack())
    }
}
