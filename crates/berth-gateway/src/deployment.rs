//! What the gateway reads of a Deployment.

use serde_json::Value;

use crate::settings::{self, Annotations, Defaults, HOSTS, MAX_HOSTS, PREFIX, Settings};

#[derive(Clone, Debug, PartialEq)]
pub struct Deployment {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// In a form that sorts by time.
    pub created: String,
    /// Nobody has edited or scaled it yet.
    pub is_untouched: bool,
    pub replicas: u32,
    pub is_served: bool,
    pub is_knatives: bool,
    /// Knative's and berth's: its template's, with its own over them.
    pub annotations: Annotations,
    /// Those that it asks for, and that another may hold.
    pub hosts: Vec<String>,
    pub settings: Result<Settings, String>,
}

/// A TCP port of a container.
#[derive(Clone, Debug, PartialEq)]
pub struct Port {
    pub name: String,
    pub number: u16,
}

impl Deployment {
    pub fn read(object: &Value, defaults: &Defaults) -> Self {
        let (metadata, template) = (&object["metadata"], &object["spec"]["template"]);
        let [own, of_template] = [metadata, &template["metadata"]].map(annotations);
        let settings = Settings::annotated(defaults, &[&own, &of_template]).and_then(|settings| {
            Port::chosen(&Port::all(&template["spec"]), &settings).map(|_| settings).ok_or_else(|| {
                "berth.dev/port: expected a number, or the name of a container port; with none, the pod template \
                 needs a container port"
                    .to_owned()
            })
        });
        let annotations: Annotations = of_template.into_iter().chain(own).collect();
        let is_revision = |owner: &Value| {
            owner["kind"] == "Revision" && text(&owner["apiVersion"]).starts_with("serving.knative.dev/")
        };
        let is_knatives = items(&metadata["ownerReferences"]).any(is_revision);
        let [namespace, name] = ["namespace", "name"].map(|field| text(&metadata[field]));
        let dotted_name = name.contains('.').then(|| format!("{name}.{namespace}"));
        let annotated =
            annotations.get(HOSTS).into_iter().flat_map(|hosts| hosts.split(',')).filter_map(settings::host);
        let hosts =
            dotted_name.as_deref().and_then(settings::host).into_iter().chain(annotated.take(MAX_HOSTS));
        Self {
            namespace: namespace.into(),
            name: name.into(),
            uid: text(&metadata["uid"]).into(),
            created: text(&metadata["creationTimestamp"]).into(),
            is_untouched: metadata["generation"] == 1,
            replicas: object["spec"]["replicas"]
                .as_u64()
                .and_then(|count| count.try_into().ok())
                .unwrap_or(1),
            is_served: !is_knatives && annotations.keys().any(|key| key.starts_with(PREFIX)),
            is_knatives,
            hosts: hosts.collect(),
            annotations,
            settings,
        }
    }

    /// A name with dots could spell another's host, as `api.example` in the namespace `dev` does. So it has
    /// none by right, and asks for it among its `hosts`.
    pub fn own_host(&self) -> Option<String> {
        (!self.name.contains('.')).then(|| format!("{}.{}", self.name, self.namespace))
    }
}

impl Port {
    pub fn all(pod_spec: &Value) -> Vec<Self> {
        let ports = items(&pod_spec["containers"]).flat_map(|container| items(&container["ports"]));
        let read = |port: &Value| {
            Some(Self {
                name: text(&port["name"]).into(),
                number: port["containerPort"].as_u64()?.try_into().ok()?,
            })
        };
        ports.filter(|port| ["", "TCP"].contains(&text(&port["protocol"]))).filter_map(read).collect()
    }

    /// A number need not be one that a container lists.
    pub fn chosen(ports: &[Self], settings: &Settings) -> Option<Self> {
        let Some(wanted) = &settings.port else { return ports.first().cloned() };
        let number = wanted.parse().ok().filter(|&number| number > 0);
        let listed = ports
            .iter()
            .find(|port| (!wanted.is_empty() && port.name == *wanted) || Some(port.number) == number);
        listed.cloned().or(number.map(|number| Self { name: String::new(), number }))
    }

    pub fn speaks_h2c(&self, settings: &Settings) -> bool {
        settings.h2c.unwrap_or(["h2c", "grpc"].contains(&self.name.as_str()))
    }
}

fn annotations(metadata: &Value) -> Annotations {
    let all = metadata["annotations"].as_object().into_iter().flatten();
    let ours = all.filter(|(key, _)| key.starts_with(PREFIX) || key.starts_with("berth.dev/"));
    ours.map(|(key, value)| (key.clone(), text(value).to_owned())).collect()
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
