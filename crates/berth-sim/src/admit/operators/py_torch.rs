//! A PyTorchJob's pods.

use berth_objects::raw;
use serde_json::Value;

use super::{Children, count, label, pod};

const PREFIX: &str = "training.kubeflow.org";

pub(super) fn pods<'a>(job: &'a Value, _: &[Value]) -> Result<Vec<Children<'a>>, String> {
    let of_role = |(written, spec): (&String, &'a Value)| {
        let (field, role) = (format!("spec.pytorchReplicaSpecs.{written}"), written.to_lowercase());
        let replicas = count(spec, &field, "replicas")?.unwrap_or(1);
        Ok(Children::new(format!("{field}.template"), replicas, move |index| {
            let mut pod = pod(job, &format!("{}-{role}-{index}", raw::name(job)), &spec["template"]);
            label(
                &mut pod,
                PREFIX,
                &[("job-name", &raw::name(job)), ("replica-type", &role), ("replica-index", &index)],
            );
            pod
        }))
    };
    raw::entries(&job["spec"]["pytorchReplicaSpecs"]).map(of_role).collect()
}
