//! Keeps the resource-adjustment record true when a pod is adjusted a second time.
//!
//! That happens when a later webhook adds a container. The second pass sees our own output as its input,
//! and its record alone would claim that the user had asked for that.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

// The fields are in the order in which Autopilot writes them.
#[derive(Deserialize, Serialize)]
struct Record {
    input: Side,
    output: Side,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Side {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    init_containers: Vec<Entry>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    containers: Vec<Entry>,
}

#[derive(Clone, PartialEq, Deserialize, Serialize)]
struct Entry {
    #[serde(flatten)]
    resources: Map<String, Value>,
    name: String,
}

impl Side {
    fn by_name(&self) -> HashMap<&str, &Entry> {
        self.init_containers
            .iter()
            .chain(&self.containers)
            .map(|entry| (entry.name.as_str(), entry))
            .collect()
    }
}

/// `later`, with the input of `earlier` for each container that is still as `earlier` left it.
/// `None` if either is not a record: anyone can write the annotation.
pub fn chain(earlier: &str, later: &str) -> Option<String> {
    let earlier: Record = serde_json::from_str(earlier).ok()?;
    let mut later: Record = serde_json::from_str(later).ok()?;
    let (asked, given) = (earlier.input.by_name(), earlier.output.by_name());
    for entry in later.input.init_containers.iter_mut().chain(&mut later.input.containers) {
        if given.get(entry.name.as_str()) == Some(&&*entry)
            && let Some(&original) = asked.get(entry.name.as_str())
        {
            entry.clone_from(original);
        }
    }
    serde_json::to_string(&later).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(input: &str, output: &str) -> String {
        let side = |cpu| format!(r#"{{"containers":[{{"requests":{{"cpu":"{cpu}"}},"name":"app"}}]}}"#);
        format!(r#"{{"input":{},"output":{},"modified":true}}"#, side(input), side(output))
    }

    #[test]
    fn two_adjustments_read_as_one() {
        assert_eq!(chain(&record("1", "2"), &record("2", "3")), Some(record("1", "3")));
    }

    #[test]
    fn a_record_of_other_requests_is_not_believed() {
        assert_eq!(chain(&record("1", "2"), &record("5", "6")), Some(record("5", "6")));
        assert_eq!(chain("copied", &record("5", "6")), None);
    }
}
