//! A Knative Service, as a Deployment that the gateway scales and a Service that leads to the gateway.

use berth_gateway::settings::{self, Annotations, Defaults, HARD_LIMIT, PREFIX, Settings, spellings};
use berth_objects::raw;
use serde_json::{Map, Value, json};

use super::fields::Fields;

const SELECTOR: &str = "berth.dev/service";
const REVISION: &str = "/spec/template/spec";
const DEFAULT_PORT: u64 = 8080;
/// Knative's default `timeoutSeconds`, which is also its pods' grace period.
const DEFAULT_TIMEOUT: u64 = 300;

pub fn convert(fields: &mut Fields, gateway: &str) -> Result<[Value; 2], String> {
    let name = fields.take_if("/metadata/name", |name| name.as_str().map(str::to_owned));
    let name = name.ok_or("metadata.name: expected a name")?;
    let containers = raw::items(fields.get(&format!("{REVISION}/containers")));
    if containers.is_empty() || !containers.iter().all(Value::is_object) {
        return Err("spec.template.spec.containers: expected a list of containers".into());
    }
    let mut metadata = json!({"name": name});
    fields.take_if("/metadata/namespace", |it| {
        it.as_str().map(|namespace| metadata["namespace"] = namespace.into())
    });
    for map in ["labels", "annotations"] {
        let entries = users_entries(fields, &format!("/metadata/{map}"));
        if !entries.is_empty() {
            metadata[map] = entries.into();
        }
    }
    take_traffic_to_latest(fields);

    let mut scaling = autoscaling(fields);
    let mut seconds =
        |field: &str| fields.take_if(&format!("{REVISION}/{field}"), Value::as_u64).filter(|&it| it > 0);
    let (timeout, until_response) = (seconds("timeoutSeconds"), seconds("responseStartTimeoutSeconds"));
    if let Some(seconds) = until_response.or(timeout) {
        carry(
            fields,
            &format!("{REVISION}/timeoutSeconds"),
            "berth.dev/request-timeout",
            format!("{seconds}s"),
            &mut scaling,
        );
    }
    let idle = format!("{REVISION}/idleTimeoutSeconds");
    if fields.take(&idle).as_u64().is_some_and(|seconds| seconds > 0) {
        fields.remark(&idle, "not carried over (the gateway has one idle-timeout for all Deployments)");
    }
    let mut pod = fields.take(REVISION);
    raw::set_default(&mut pod, "terminationGracePeriodSeconds", timeout.unwrap_or(DEFAULT_TIMEOUT));
    raw::set_default(&mut pod, "enableServiceLinks", false);
    scaling.insert("berth.dev/port".into(), complete_containers(&mut pod, &name).to_string());
    let settings = Settings::annotated(&Defaults::default(), &[&scaling])?;

    let mut labels = users_entries(fields, "/spec/template/metadata/labels");
    labels.insert(SELECTOR.into(), name.as_str().into());
    let mut annotations = users_entries(fields, "/spec/template/metadata/annotations");
    annotations.extend(scaling.into_iter().map(|(key, value)| (key, value.into())));
    let mut spec = json!({
        "selector": {"matchLabels": {SELECTOR: name}},
        "template": {"metadata": {"labels": labels, "annotations": annotations}, "spec": pod},
    });
    if settings.clamp(settings.initial_scale.unwrap_or(1)) == 0 {
        spec["replicas"] = 0.into();
    }
    let deadline = "/spec/template/metadata/annotations/serving.knative.dev~1progress-deadline";
    if let Some(deadline) = fields.take_if(deadline, |it| humantime::parse_duration(it.as_str()?).ok()) {
        spec["progressDeadlineSeconds"] = deadline.as_secs().into();
    }
    let to_gateway =
        json!({"type": "ExternalName", "externalName": gateway, "ports": [{"name": "http", "port": 80}]});
    Ok([
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}),
        json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": to_gateway}),
    ])
}

/// Takes the labels or annotations that are not Knative's.
fn users_entries(fields: &mut Fields, pointer: &str) -> Map<String, Value> {
    let entries = fields.children(pointer).into_iter().filter(|(key, _)| !key.contains("knative.dev/"));
    entries.map(|(key, pointer)| (key, text(&fields.take(&pointer)).into())).collect()
}

/// All traffic to the latest revision is what a Deployment does anyway.
fn take_traffic_to_latest(fields: &mut Fields) {
    if let [target] = raw::items(fields.get("/spec/traffic"))
        && target["revisionName"].is_null()
    {
        ["percent", "latestRevision"]
            .iter()
            .for_each(|field| _ = fields.take(&format!("/spec/traffic/0/{field}")));
    }
}

fn autoscaling(fields: &mut Fields) -> Annotations {
    let mut scaling = Annotations::new();
    for (key, pointer) in fields.children("/spec/template/metadata/annotations") {
        if key.starts_with(PREFIX) {
            let value = text(&fields.take(&pointer));
            carry(fields, &pointer, &key, value, &mut scaling);
        }
    }
    let limit = format!("{REVISION}/containerConcurrency");
    if let value @ (Value::Number(_) | Value::String(_)) = fields.take(&limit) {
        carry(fields, &limit, HARD_LIMIT, text(&value), &mut scaling);
    }
    // Knative's default, written out, makes the gateway serve the Deployment, and scale it before its first request.
    if !spellings("initial-scale").any(|key| scaling.contains_key(&key)) {
        scaling.insert(format!("{PREFIX}initial-scale"), "1".into());
    }
    scaling
}

/// Adds an annotation, unless the gateway would not scale by it.
fn carry(fields: &mut Fields, pointer: &str, key: &str, value: String, scaling: &mut Annotations) {
    let alone = Annotations::from([(key.into(), value)]);
    let problem = match Settings::annotated(&Defaults::default(), &[&alone]) {
        Ok(Settings { foreign_class: Some(class), .. }) => {
            Some(format!("the gateway has no autoscaler of class {class}"))
        }
        Ok(_) => settings::misspelling(&alone),
        Err(problem) => Some(problem),
    };
    match problem {
        Some(problem) => fields.remark(pointer, &format!("not carried over ({problem})")),
        None => scaling.extend(alone),
    }
}

/// Fills in what Knative would: names, the port, the environment and the probes. Returns the serving port.
fn complete_containers(pod: &mut Value, service: &str) -> u64 {
    if let Some(pod) = pod.as_object_mut() {
        pod.retain(|_, value| !value.is_null());
    }
    let containers = raw::items(&pod["containers"]);
    let (count, serving) =
        (containers.len(), containers.iter().position(|it| it["ports"][0].is_object()).unwrap_or(0));
    let port = containers[serving]["ports"][0]["containerPort"]
        .as_u64()
        .filter(|&port| port > 0)
        .unwrap_or(DEFAULT_PORT);
    for (index, container) in raw::items_mut(pod, "containers").enumerate() {
        if raw::text(&container["name"]).is_empty() {
            container["name"] =
                if count == 1 { "user-container".into() } else { format!("user-container-{index}") }.into();
        }
        let mut variables =
            ["K_SERVICE", "K_CONFIGURATION", "K_REVISION"].map(|name| (name, service.to_owned())).to_vec();
        if index == serving {
            variables.push(("PORT", port.to_string()));
            let mut listed = container["ports"][0].as_object().cloned().unwrap_or_default();
            listed.insert("containerPort".into(), port.into());
            container["ports"] = json!([listed]);
            raw::set_default(container, "readinessProbe", json!({}));
            raw::set_default(container, "readinessProbe.periodSeconds", 1);
        }
        let mut env = raw::items(&container["env"]).to_vec();
        variables.retain(|(name, _)| env.iter().all(|variable| variable["name"] != *name));
        env.extend(variables.into_iter().map(|(name, value)| json!({"name": name, "value": value})));
        container["env"] = env.into();
        complete_probes(container, port);
    }
    port
}

/// Knative takes a probe with no handler for a TCP one, and one with no port for one on the serving port.
fn complete_probes(container: &mut Value, port: u64) {
    for name in ["readinessProbe", "livenessProbe", "startupProbe"] {
        let Some(Value::Object(probe)) = container.get_mut(name) else { continue };
        let handlers = ["httpGet", "tcpSocket", "grpc"];
        if !handlers.iter().chain(&["exec"]).any(|handler| probe.get(*handler).is_some_and(Value::is_object))
        {
            probe.insert("tcpSocket".into(), json!({}));
        }
        for handler in handlers {
            if let Some(handler @ Value::Object(_)) = probe.get_mut(handler)
                && (handler["port"].is_null() || handler["port"] == 0)
            {
                handler["port"] = port.into();
            }
        }
    }
}

/// People leave the quotes off a number in an annotation.
fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
