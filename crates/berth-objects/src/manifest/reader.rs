//! Finds files, and turns each object in them into a manifest or a problem.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    Input, Manifest, Problem, Source,
    limits::{MAX_DEPTH, check_file_size},
    parse::{self, ParseError},
    schema, unexpanded,
    walk::{Locations, Parsed},
};
use crate::raw;

/// How much of each object is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    /// Only the fields that scheduling reads.
    Slim,
    Whole,
}

pub struct Reader<'a> {
    keep: Keep,
    on_object: Box<dyn FnMut() + 'a>,
    input: Input,
}

impl Input {
    /// Reads files and folders, and keeps only the fields that scheduling reads.
    pub fn read(paths: &[PathBuf]) -> Self {
        Reader::new(Keep::Slim).read(paths)
    }

    /// Parses text that is in memory, and keeps only the fields that scheduling reads.
    pub fn parse(file: &str, text: &str) -> Self {
        Reader::new(Keep::Slim).parse(file, text.as_bytes())
    }
}

impl<'a> Reader<'a> {
    pub fn new(keep: Keep) -> Self {
        Self { keep, on_object: Box::new(|| ()), input: Input::default() }
    }

    pub fn with_progress(self, on_object: impl FnMut() + 'a) -> Self {
        Self { on_object: Box::new(on_object), ..self }
    }

    /// Reads files, `-` for standard input, and the YAML and JSON files under folders.
    pub fn read(mut self, paths: &[PathBuf]) -> Input {
        for path in paths {
            if path == Path::new("-") {
                self.add_text("standard input", io::stdin().lock());
            } else if path.is_dir() {
                self.add_folder(path, 0);
            } else {
                self.add_file(path);
            }
        }
        self.input
    }

    pub fn parse(mut self, file: &str, text: impl Read) -> Input {
        self.add_text(file, text);
        self.input
    }

    fn add_folder(&mut self, folder: &Path, depth: usize) {
        let paths = match list(folder, depth) {
            Ok(paths) => paths,
            Err(error) => return self.unreadable(folder, &error),
        };
        for path in paths {
            let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
            // Following a link to a folder could loop.
            if path.is_dir() && !path.is_symlink() {
                self.add_folder(&path, depth + 1);
            } else if ["yaml", "yml", "json"].iter().any(|known| extension == *known) {
                self.add_file(&path);
            }
        }
    }

    fn add_file(&mut self, path: &Path) {
        match File::open(path).and_then(|file| check_file_size(file.metadata()?.len()).map(|()| file)) {
            Ok(file) => self.add_text(&path.to_string_lossy(), file),
            Err(error) => self.unreadable(path, &error),
        }
    }

    fn unreadable(&mut self, path: &Path, error: &io::Error) {
        self.input.problems.push(Problem::new(&path.to_string_lossy(), None, error));
    }

    fn add_text(&mut self, name: &str, text: impl Read) {
        let file = Arc::<str>::from(name);
        parse::objects(text, self.keep, &mut |found| match found {
            Ok(parsed) => self.add_object(file.clone(), parsed),
            Err(ParseError { line, message }) => {
                self.input.problems.push(Problem::new(name, Some(line), message))
            }
        });
    }

    fn add_object(&mut self, file: Arc<str>, Parsed { mut object, locations }: Parsed) {
        (self.on_object)();
        let Locations { lines, repeated_heads } = locations;
        let (mut source, problems) = (Source { file, lines }, &mut self.input.problems);
        if repeated_heads > 1 {
            let message =
                "kind: written twice, and the last is used; if these are two objects, put --- between them";
            self.input.warnings.push(source.problem(&object, message));
        }
        let typos = match raw::kind(&object) {
            "" => vec!["kind: missing, so this is not a Kubernetes object".into()],
            kind if !kind.is_ascii() => vec!["kind: holds a character that is not ASCII".into()],
            _ => schema::typos(&object),
        };
        if !typos.is_empty() {
            return problems.extend(typos.iter().map(|typo| source.problem(&object, typo)));
        }
        self.input.unexpanded.extend(unexpanded::why(&object).map(|why| source.problem(&object, why)));
        if self.keep == Keep::Slim {
            schema::slim(&mut object);
            source.lines = source.lines.within(&object);
        }
        self.input.manifests.push(Manifest::new(source, &object));
    }
}

fn list(folder: &Path, depth: usize) -> io::Result<Vec<PathBuf>> {
    if depth > MAX_DEPTH {
        return Err(io::Error::other(format!("folders are nested more than {MAX_DEPTH} deep")));
    }
    let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_key(fs::DirEntry::path);
    Ok(entries.iter().map(fs::DirEntry::path).collect())
}
