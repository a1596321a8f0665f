//! From the bytes of a YAML or JSON stream to its documents.

use serde_json::Value;

use super::{MAX_ALIAS_EVENTS, MAX_DEPTH};

/// A syntax error ends the stream, since nothing after it can be trusted.
pub fn documents(bytes: &[u8]) -> Vec<Result<Value, String>> {
    let bytes = bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(bytes);
    let documents = json(bytes).unwrap_or_else(|| yaml(bytes));
    let tidy = |mut document| strip_nulls(&mut document, 1).map(|()| document);
    documents.into_iter().map(|document| document.and_then(tidy)).collect()
}

/// JSON is YAML too, but its own parser is far quicker, and reads objects that follow one another.
fn json(bytes: &[u8]) -> Option<Vec<Result<Value, String>>> {
    if !matches!(bytes.trim_ascii_start().first(), Some(b'{' | b'[')) {
        return None;
    }
    let stream = serde_json::Deserializer::from_slice(bytes).into_iter();
    stream.map(|document| document.ok().map(Ok)).collect()
}

fn yaml(mut bytes: &[u8]) -> Vec<Result<Value, String>> {
    // A dump is one huge document, so the file's size stands in for the limits on plain content.
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_reader_input_bytes: None,
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_documents: usize::MAX,
            max_total_scalar_bytes: super::MAX_FILE_BYTES as usize,
            max_depth: MAX_DEPTH,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_ALIAS_EVENTS },
        // As kubectl reads `defaultMode: 0644`.
        legacy_octal_numbers: true,
        with_snippet: false,
    };
    let stream = serde_saphyr::read_with_options(&mut bytes, options);
    stream.map(|document| document.map_err(|error| error.to_string())).collect()
}

/// Kubernetes reads a null as an absent field, and templates leave many behind.
fn strip_nulls(value: &mut Value, depth: usize) -> Result<(), String> {
    match value {
        Value::Object(_) | Value::Array(_) if depth > MAX_DEPTH => {
            Err(format!("nested deeper than the limit of {MAX_DEPTH} levels"))
        }
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().try_for_each(|field| strip_nulls(field, depth + 1))
        }
        Value::Array(items) => {
            items.retain(|item| !item.is_null());
            items.iter_mut().try_for_each(|item| strip_nulls(item, depth + 1))
        }
        _ => Ok(()),
    }
}
