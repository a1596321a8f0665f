//! Applies the rules to each manifest, and keeps what happened as data.

use berth_objects::{
    manifest::{Input, Manifest, Packed, Problem, Source},
    raw,
};
use berth_requests::{Adjusted, Change, RECORD_ANNOTATION, Refusal, Rules, Workload};
use serde::Serialize;
use serde_json::Value;

use super::templates::Templates;

const UNKNOWN_KIND: &str = "berth does not know this kind, and finds no pod template in it.";

#[derive(Default, Serialize)]
pub struct Report {
    pub summary: Summary,
    pub workloads: Vec<Outcome>,
    pub problems: Vec<Problem>,
}

/// Each pod template counts by itself.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub adjusted: usize,
    pub unchanged: usize,
    pub refused: usize,
    pub not_judged: usize,
    /// Objects of the kinds that make no pods.
    pub others: usize,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub file: String,
    pub object: String,
    /// Where the template is in a custom resource, as a JSON pointer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template: Option<String>,
    pub changes: Vec<Change>,
    pub refusals: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_judged: Option<String>,
}

impl Report {
    /// Returns every object. One that is refused or malformed stays as it was.
    pub fn adjust(rules: &Rules, bursting: bool, input: Input) -> (Vec<Packed>, Self) {
        let mut report = Self { problems: input.problems, ..Self::default() };
        let mut objects = Vec::new();
        for Manifest { source, object, .. } in input.manifests {
            let mut object = object.unpack();
            match Templates::of(&object) {
                Templates::BuiltIn(pointer) => match adjust(rules, bursting, &mut object, pointer) {
                    Ok(adjusted) => {
                        if let Some(record) = &adjusted.record {
                            object["metadata"]["annotations"][RECORD_ANNOTATION] = record.as_str().into();
                        }
                        report.add(&source, &object, Ok(adjusted).into());
                    }
                    Err(refusal) if refusal.malformed => {
                        report.problems.push(source.problem(&object, refusal))
                    }
                    refused => report.add(&source, &object, refused.into()),
                },
                Templates::Custom(pointers) => {
                    for pointer in pointers {
                        let outcome = adjust(rules, bursting, &mut object, &pointer).into();
                        report.add(&source, &object, Outcome { template: Some(pointer), ..outcome });
                    }
                }
                Templates::Unknown => {
                    report.add(
                        &source,
                        &object,
                        Outcome { not_judged: Some(UNKNOWN_KIND.into()), ..Outcome::default() },
                    );
                }
                Templates::None => report.summary.others += 1,
            }
            objects.push(Packed::new(&object));
        }
        Problem::sort(&mut report.problems);
        (objects, report)
    }

    fn add(&mut self, source: &Source, object: &Value, outcome: Outcome) {
        *match &outcome {
            Outcome { not_judged: Some(_), .. } => &mut self.summary.not_judged,
            Outcome { refusals, .. } if !refusals.is_empty() => &mut self.summary.refused,
            Outcome { changes, .. } if changes.is_empty() => &mut self.summary.unchanged,
            _ => &mut self.summary.adjusted,
        } += 1;
        let Workload { kind, namespace, name } = workload(object);
        let object = format!("{kind} {namespace}{}{name}", if namespace.is_empty() { "" } else { "/" });
        self.workloads.push(Outcome { file: source.file.to_string(), object, ..outcome });
    }
}

impl Outcome {
    pub fn title(&self) -> String {
        self.template
            .as_ref()
            .map_or_else(|| self.object.clone(), |template| format!("{} {template}", self.object))
    }
}

impl From<Result<Adjusted, Refusal>> for Outcome {
    /// A custom resource's template need not be valid as it stands, since its controller may fill in placeholders.
    fn from(result: Result<Adjusted, Refusal>) -> Self {
        match result {
            Ok(Adjusted { changes, not_judged, .. }) => Self { changes, not_judged, ..Self::default() },
            Err(refusal) if refusal.malformed => {
                Self { not_judged: Some(refusal.to_string()), ..Self::default() }
            }
            Err(refusal) => Self { refusals: refusal.messages, ..Self::default() },
        }
    }
}

fn workload(object: &Value) -> Workload<'_> {
    let metadata = &object["metadata"];
    let name = metadata["name"].as_str().unwrap_or_else(|| raw::text(&metadata["generateName"]));
    Workload { kind: raw::kind(object), namespace: raw::text(&metadata["namespace"]), name }
}

fn adjust(rules: &Rules, bursting: bool, object: &mut Value, pointer: &str) -> Result<Adjusted, Refusal> {
    let metadata = &object["metadata"];
    for (path, field) in [("metadata", metadata), ("metadata.annotations", &metadata["annotations"])] {
        if !field.is_object() && !field.is_null() {
            return Err(Refusal { messages: vec![format!("{path}: must be a map")], malformed: true });
        }
    }
    let template = object.pointer(pointer).unwrap_or(&Value::Null);
    let adjusted = berth_requests::adjust(rules, bursting, &workload(object), template)?;
    if let Some(template) = object.pointer_mut(pointer) {
        template.clone_from(&adjusted.template);
    }
    Ok(adjusted)
}
