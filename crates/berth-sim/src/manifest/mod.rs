//! Reads Kubernetes objects from files, folders and standard input, as plain JSON.

mod parse;
pub mod schema;
mod unexpanded;

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use crate::raw;

pub const MAX_FILE_BYTES: u64 = 512 << 20;
/// Of the values in a document, and of folders.
pub const MAX_DEPTH: usize = 64;
/// How many YAML events the aliases of one document may expand to.
pub const MAX_ALIAS_EVENTS: usize = 1_000_000;

/// An object, without its null fields, and the file that it came from.
#[derive(Clone, Debug, PartialEq)]
pub struct Manifest {
    pub file: Arc<str>,
    pub object: Value,
}

impl Manifest {
    /// Blames this object. The message should start with the field at fault.
    pub fn problem(&self, message: impl fmt::Display) -> Problem {
        let object = format!("{} {}", raw::kind(&self.object), raw::key(&self.object));
        Problem::new(&self.file, Some(object.trim_end().to_owned()), message)
    }
}

/// Why a file or an object was left out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Problem {
    pub file: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<String>,
    pub message: String,
}

impl Problem {
    fn new(file: &str, object: Option<String>, message: impl fmt::Display) -> Self {
        Self { file: file.to_owned(), object, message: message.to_string() }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.object {
            Some(object) => write!(f, "{}: {object}: {}", self.file, self.message),
            None => write!(f, "{}: {}", self.file, self.message),
        }
    }
}

/// The objects that could be read, in order, and what was wrong with the rest.
#[derive(Debug, Default)]
pub struct Input {
    pub manifests: Vec<Manifest>,
    pub problems: Vec<Problem>,
}

impl Input {
    /// Reads files, `-` for standard input, and the YAML and JSON files under folders.
    pub fn read(paths: &[PathBuf]) -> Self {
        let mut input = Self::default();
        for path in paths {
            if path == Path::new("-") {
                input.add_source("standard input", read_bounded(io::stdin().lock()));
            } else if path.is_dir() {
                input.add_folder(path, 0);
            } else {
                input.add_file(path);
            }
        }
        input
    }

    pub fn parse(file: &str, text: &str) -> Self {
        let mut input = Self::default();
        input.add_source(file, Ok(text.into()));
        input
    }

    /// Adds an object that comes from no file. It must have its `kind`.
    pub fn add_object(&mut self, origin: &str, object: Value) {
        self.manifests.push(Manifest { file: origin.into(), object });
    }

    pub fn append(&mut self, mut other: Self) {
        self.manifests.append(&mut other.manifests);
        self.problems.append(&mut other.problems);
    }

    fn add_folder(&mut self, folder: &Path, depth: usize) {
        let mut paths = match list(folder, depth) {
            Ok(paths) => paths,
            Err(error) => return self.add_source(&folder.to_string_lossy(), Err(error)),
        };
        paths.sort();
        for path in paths {
            let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
            // A link to a folder may lead back here.
            if path.is_dir() && !path.is_symlink() {
                self.add_folder(&path, depth + 1);
            } else if ["yaml", "yml", "json"].iter().any(|known| extension == *known) {
                self.add_file(&path);
            }
        }
    }

    fn add_file(&mut self, path: &Path) {
        let bytes = File::open(path).and_then(|file| {
            check_size(file.metadata()?.len())?;
            read_bounded(file)
        });
        self.add_source(&path.to_string_lossy(), bytes);
    }

    fn add_source(&mut self, file: &str, bytes: io::Result<Vec<u8>>) {
        let documents =
            bytes.map_or_else(|error| vec![Err(error.to_string())], |bytes| parse::documents(&bytes));
        let file = Arc::from(file);
        for (index, document) in documents.into_iter().enumerate() {
            match document {
                Ok(value) => self.add_value(&file, &format!("document {}", index + 1), value),
                Err(error) => self.problems.push(Problem::new(&file, None, error)),
            }
        }
    }

    fn add_value(&mut self, file: &Arc<str>, place: &str, mut object: Value) {
        if let Some(members) = take_members(&mut object) {
            for (index, member) in members.into_iter().enumerate() {
                self.add_value(file, &format!("{place}, item {}", index + 1), member);
            }
        } else if !raw::kind(&object).is_empty() {
            self.manifests.push(Manifest { file: file.clone(), object });
        } else if !object.is_null() && object.as_object().is_none_or(|fields| !fields.is_empty()) {
            let message = "kind: missing, so this is not a Kubernetes object";
            self.problems.push(Problem::new(file, Some(place.to_owned()), message));
        }
    }
}

/// The members of a `List`, of a typed list such as `PodList`, or of a bare array.
fn take_members(list: &mut Value) -> Option<Vec<Value>> {
    if let Value::Array(members) = list {
        return Some(std::mem::take(members));
    }
    let kind = raw::kind(list).strip_suffix("List")?.to_owned();
    let Some(members) = list.get_mut("items") else {
        return kind.is_empty().then(Vec::new);
    };
    let mut members = std::mem::take(members.as_array_mut()?);
    if !kind.is_empty() {
        // The API server leaves the type out of a typed list's members.
        for member in &mut members {
            raw::set_default(member, "kind", kind.as_str());
            raw::set_default(member, "apiVersion", raw::text(&list["apiVersion"]));
        }
    }
    Some(members)
}

fn list(folder: &Path, depth: usize) -> io::Result<Vec<PathBuf>> {
    if depth > MAX_DEPTH {
        return Err(io::Error::other(format!("folders are nested more than {MAX_DEPTH} deep")));
    }
    let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    Ok(entries.iter().map(fs::DirEntry::path).collect())
}

fn read_bounded(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    check_size(bytes.len() as u64)?;
    Ok(bytes)
}

fn check_size(bytes: u64) -> io::Result<()> {
    if bytes > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("larger than the limit of {} MiB", MAX_FILE_BYTES >> 20)));
    }
    Ok(())
}
