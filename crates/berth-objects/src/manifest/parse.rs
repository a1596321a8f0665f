//! From the bytes of a YAML or JSON file to its objects, one at a time.

use std::io::{self, BufReader, Read};

use serde::de::IgnoredAny;
use serde_saphyr::DuplicateKeyPolicy;

use super::{
    documents::Documents,
    limits::{MAX_ALIAS_EVENTS, MAX_DEPTH, Meter},
    walk::{Format, Parsed, Walk},
};

/// How much of a document decides whether it is JSON.
const SAMPLE_BYTES: u64 = 64 << 10;

/// An error that ended a document, or the file, early.
pub struct ParseError {
    pub line: u32,
    pub message: String,
}

pub fn objects(file: impl Read, found: &mut dyn FnMut(Result<Parsed, ParseError>)) {
    let (mut documents, meter) = (Documents::new(file), Meter::default());
    loop {
        match document(&mut documents, &meter, found) {
            Ok(true) => {}
            Ok(false) => return,
            Err(ParseError { line, message }) => {
                return found(Err(ParseError { line, message: format!("{message}; the rest is not read") }));
            }
        }
    }
}

/// Parses one document, and returns whether another follows. An error is returned only if it ends the file.
fn document(
    documents: &mut Documents<impl Read>,
    meter: &Meter,
    found: &mut dyn FnMut(Result<Parsed, ParseError>),
) -> Result<bool, ParseError> {
    let unreadable = |line, error: io::Error| ParseError { line, message: error.to_string() };
    let first_line = documents.line();
    let mut sample = Vec::new();
    let sampled = documents.by_ref().take(SAMPLE_BYTES).read_to_end(&mut sample);
    sampled.map_err(|error| unreadable(documents.line(), error))?;

    let format = if is_json(&sample) { Format::Json } else { Format::Yaml };
    let text = meter.wrap(BufReader::new(sample.chain(documents.by_ref())), first_line);
    let mut deliver = |parsed| found(Ok(parsed));
    let mut walk = Walk::new(format, first_line, meter, &mut deliver);
    let result = match format {
        Format::Json => json(text, &mut walk),
        Format::Yaml => yaml(text, &mut walk),
    };
    if let Some(limit) = meter.exceeded.get() {
        return Err(ParseError { line: walk.line(), message: limit.clone() });
    }
    if let Err(error) = result {
        found(Err(error));
    }
    documents.advance().map_err(|error| unreadable(documents.line(), error))
}

/// JSON is YAML too, but its own parser is far quicker, and reads objects that follow one another.
fn is_json(sample: &[u8]) -> bool {
    let first = serde_json::Deserializer::from_slice(sample).into_iter::<IgnoredAny>().next();
    matches!(sample.trim_ascii_start().first(), Some(b'{' | b'['))
        && first.is_some_and(|value| value.err().is_none_or(|error| error.is_eof()))
}

fn json(text: impl Read, walk: &mut Walk) -> Result<(), ParseError> {
    let mut parser = serde_json::Deserializer::from_reader(BufReader::new(text));
    loop {
        walk.document(&mut parser).map_err(|error| parse_error(walk, error.line() as u64, &error))?;
        // Text that is left over is the next object.
        match parser.end() {
            Ok(()) => return Ok(()),
            Err(error) if error.is_io() => return Err(parse_error(walk, 0, &error)),
            Err(_) => {}
        }
    }
}

fn yaml(text: impl Read, walk: &mut Walk) -> Result<(), ParseError> {
    // A dump is one huge document, so the parser's limits on size are lifted and the meter enforces berth's
    // own.
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_reader_input_bytes: None,
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_total_scalar_bytes: usize::MAX,
            max_depth: MAX_DEPTH + 1,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_ALIAS_EVENTS },
        // `Walk` reports a duplicate key itself, and goes on with the next item of a list.
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
        // kubectl reads `defaultMode: 0644` as octal.
        legacy_octal_numbers: true,
        emit_comments: false,
        with_snippet: false,
    };
    serde_saphyr::with_deserializer_from_reader_with_options(text, options, |parser| walk.document(parser))
        .map_err(|error| parse_error(walk, error.location().map_or(0, |place| place.line()), &error))
}

/// `line` counts from the start of the document, and is 0 if the parser does not know it.
fn parse_error(walk: &Walk, line: u64, error: &impl ToString) -> ParseError {
    let message = error.to_string();
    let message = message.split_once(" at line ").map_or(&*message, |(message, _)| message);
    let message = message
        .replace("budget breached", "past a limit on YAML's anchors, aliases or nesting")
        .replace("expected string scalar", "a key must be a string; if this is a template, render it first");
    ParseError { line: if line == 0 { walk.line() } else { walk.line_in_file(line) }, message }
}
