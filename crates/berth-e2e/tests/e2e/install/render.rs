//! Renders the manifests and the chart with the real tools.

use std::{collections::BTreeMap, path::Path, process::Command};

use serde_json::Value;

use crate::harness::{Object, program, save};

pub const MANIFESTS: &str = berth_e2e::repo_path!("manifests");

/// Objects by `Kind/name`.
pub type Rendered = BTreeMap<String, Object>;

/// What the command printed, or else its complaint. It cannot see the user's own cluster.
pub fn output(command: &mut Command) -> Result<String, String> {
    let output = command.env("KUBECONFIG", "/dev/null").output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

pub fn kustomize(folder: &Path) -> Rendered {
    parse(&output(program("kubectl").arg("kustomize").arg(folder)).unwrap())
}

/// The scheduler, with these optional folders.
pub fn plain(parts: &[&str]) -> Rendered {
    ["."].iter().chain(parts).flat_map(|part| kustomize(&Path::new(MANIFESTS).join(part))).collect()
}

pub fn chart(release: &str, namespace: &str, values: &str) -> Result<Rendered, String> {
    let (chart, values) = (format!("{MANIFESTS}/chart"), save(values));
    let mut helm = program("helm");
    helm.args([
        "template",
        release,
        &chart,
        "--no-hooks",
        "--include-crds",
        "--namespace",
        namespace,
        "--values",
    ])
    .arg(values.path());
    output(&mut helm).map(|text| parse(&text))
}

fn parse(text: &str) -> Rendered {
    let keyed = |object: Object| (format!("{}/{}", object.text("/kind").unwrap(), object.name()), object);
    serde_saphyr::from_multiple(text).unwrap().into_iter().map(Object).map(keyed).collect()
}

pub fn pod_spec<'a>(rendered: &'a Rendered, deployment: &str) -> &'a Value {
    &rendered[&format!("Deployment/{deployment}")]["spec"]["template"]["spec"]
}

/// The ConfigMap that the Deployment mounts.
pub fn config_map<'a>(rendered: &'a Rendered, deployment: &str) -> &'a Object {
    let volumes = pod_spec(rendered, deployment)["volumes"].as_array().unwrap();
    let name = volumes.iter().find_map(|volume| volume["configMap"]["name"].as_str()).unwrap();
    &rendered[&format!("ConfigMap/{name}")]
}

/// Without what the two tools write differently: the hash in a ConfigMap's name, and its files' layout.
pub fn comparable(rendered: &Rendered) -> Rendered {
    let mut text = String::new();
    for mut object in rendered.values().cloned() {
        if let Some(Value::Object(files)) = object.0.get_mut("data") {
            files
                .values_mut()
                .for_each(|file| *file = serde_saphyr::from_str(file.as_str().unwrap()).unwrap());
        }
        text += &format!("---\n{}\n", object.0);
    }
    for name in rendered.keys().filter_map(|key| key.strip_prefix("ConfigMap/")) {
        text = text.replace(name, name.rsplit_once('-').unwrap().0);
    }
    parse(&text)
}
