//! Applies the rules to each manifest, and keeps what happened as data.

use berth_objects::{
    manifest::{Input, Manifest, Packed, Problem, Source},
    raw,
};
use berth_requests::{Change, RECORD_ANNOTATION, Refusal, Rules, Workload};
use serde::Serialize;
use serde_json::Value;

#[derive(Default, Serialize)]
pub struct Report {
    pub summary: Summary,
    pub workloads: Vec<Outcome>,
    pub problems: Vec<Problem>,
}

#[derive(Default, Serialize)]
pub struct Summary {
    pub adjusted: usize,
    pub unchanged: usize,
    pub refused: usize,
    /// Objects with no pod template.
    pub others: usize,
}

#[derive(Serialize)]
pub struct Outcome {
    pub file: String,
    pub object: String,
    pub changes: Vec<Change>,
    pub refusals: Vec<String>,
}

impl Report {
    /// Returns every object. One that is refused or malformed stays as it was.
    pub fn adjust(rules: &Rules, bursting: bool, input: Input) -> (Vec<Packed>, Self) {
        let mut report = Self { problems: input.problems, ..Self::default() };
        let mut objects = Vec::new();
        for Manifest { source, object, .. } in input.manifests {
            let mut object = object.unpack();
            match template_pointer(&object) {
                Some(pointer) => {
                    let result = adjust(rules, bursting, &mut object, pointer);
                    report.record(&source, &object, result);
                }
                None => report.summary.others += 1,
            }
            objects.push(Packed::new(&object));
        }
        Problem::sort(&mut report.problems);
        (objects, report)
    }

    fn record(&mut self, source: &Source, object: &Value, result: Result<Vec<Change>, Refusal>) {
        let (tally, changes, refusals) = match result {
            Err(refusal) if refusal.malformed => return self.problems.push(source.problem(object, refusal)),
            Err(refusal) => (&mut self.summary.refused, Vec::new(), refusal.messages),
            Ok(changes) if changes.is_empty() => (&mut self.summary.unchanged, changes, Vec::new()),
            Ok(changes) => (&mut self.summary.adjusted, changes, Vec::new()),
        };
        *tally += 1;
        let Workload { kind, namespace, name } = workload(object);
        let object = format!("{kind} {namespace}{}{name}", if namespace.is_empty() { "" } else { "/" });
        self.workloads.push(Outcome { file: source.file.to_string(), object, changes, refusals });
    }
}

/// A custom resource may have the name of a built-in kind, such as `Job`, and a different schema.
fn template_pointer(object: &Value) -> Option<&'static str> {
    let is_custom = raw::text(&object["apiVersion"]).contains('.');
    if is_custom { None } else { berth_requests::template_pointer(raw::kind(object)) }
}

fn workload(object: &Value) -> Workload<'_> {
    let metadata = &object["metadata"];
    let name = metadata["name"].as_str().unwrap_or_else(|| raw::text(&metadata["generateName"]));
    Workload { kind: raw::kind(object), namespace: raw::text(&metadata["namespace"]), name }
}

fn adjust(rules: &Rules, bursting: bool, object: &mut Value, pointer: &str) -> Result<Vec<Change>, Refusal> {
    let metadata = &object["metadata"];
    for (path, field) in [("metadata", metadata), ("metadata.annotations", &metadata["annotations"])] {
        if !field.is_object() && !field.is_null() {
            return Err(Refusal { messages: vec![format!("{path}: must be a map")], malformed: true });
        }
    }
    let template = object.pointer(pointer).unwrap_or(&Value::Null);
    let adjusted = berth_requests::adjust(rules, bursting, &workload(object), template)?;
    if let Some(template) = object.pointer_mut(pointer) {
        *template = adjusted.template;
    }
    if let Some(record) = adjusted.record {
        object["metadata"]["annotations"][RECORD_ANNOTATION] = record.into();
    }
    Ok(adjusted.changes)
}
