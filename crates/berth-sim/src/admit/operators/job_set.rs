//! A JobSet's Jobs.

use berth_objects::raw;
use serde_json::Value;

use super::{Children, child, count, keep_exclusive, label};

const PREFIX: &str = "jobset.sigs.k8s.io";
const EXCLUSIVE: &str = "alpha.jobset.sigs.k8s.io/exclusive-topology";

pub(super) fn jobs<'a>(set: &'a Value, _: &[Value]) -> Result<Vec<Children<'a>>, String> {
    let mut all: Vec<Children> = Vec::new();
    for (position, replicated) in raw::items(&set["spec"]["replicatedJobs"]).iter().enumerate() {
        let field = format!("spec.replicatedJobs[{position}]");
        let (replicas, earlier) = (
            count(replicated, &field, "replicas")?.unwrap_or(1),
            all.iter().map(|it| it.count).sum::<usize>(),
        );
        all.push(Children::new(field, replicas, move |index| job(set, replicated, index, earlier + index)));
    }
    Ok(all)
}

fn job(set: &Value, replicated: &Value, index: usize, global_index: usize) -> Value {
    let (set_name, role) = (raw::name(set), raw::text(&replicated["name"]));
    let name = format!("{set_name}-{role}-{index}");
    let mut job = child(set, ["batch/v1", "Job"], &name, &replicated["template"]);
    raw::set_default(&mut job, "spec.completionMode", "Indexed");
    let mut template = job["spec"]["template"].clone();
    label(
        &mut template,
        PREFIX,
        &[
            ("jobset-name", &set_name),
            ("replicatedjob-name", &role),
            ("job-index", &index),
            ("job-global-index", &global_index),
            ("job-key", &name),
        ],
    );
    let holder = if job["metadata"]["annotations"].get(EXCLUSIVE).is_some() { &job } else { set };
    keep_exclusive(&mut template, &format!("{PREFIX}/job-key"), holder, EXCLUSIVE);
    raw::set(&mut job, "spec.template", template);
    job
}
