//! Works out whether and how a Deployment is served, from its annotations.

use std::{collections::BTreeMap, time::Duration};

use berth_core::model::Key;

use crate::{
    objects::{self, Metadata, Port},
    settings::{self, Annotations, Defaults, HOSTS, MAX_HOSTS, PREFIX, Settings},
};

const NO_PORT: &str = "berth.dev/port: expected a number, or the name of a container port; with none, the pod \
                       template needs a container port";

#[derive(Clone, Debug, PartialEq)]
pub struct Deployment {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// Its `creationTimestamp`, whose text sorts by time.
    pub created: String,
    /// 1 until somebody edits or scales it.
    pub generation: i64,
    pub pod_labels: BTreeMap<String, String>,
    pub replicas: u32,
    pub is_served: bool,
    pub is_owned_by_knative: bool,
    /// Knative's and berth's annotations. Its own override its pod template's.
    pub annotations: Annotations,
    /// The extra hosts that it asks for. Another namespace may own them.
    pub hosts: Vec<String>,
    pub settings: Result<Settings, String>,
    /// The complaint about an annotation that the settings have passed over.
    pub misspelling: Option<String>,
}

impl Deployment {
    pub fn read(object: &objects::Deployment, defaults: &Defaults) -> Self {
        let objects::Deployment { metadata, spec, .. } = object;
        let Metadata { namespace, name, .. } = metadata;
        let [own, of_template] = [metadata, &spec.template.metadata].map(annotations);
        let settings = Settings::annotated(defaults, &[&own, &of_template]).and_then(|mut settings| {
            target_port(&spec.template.spec.tcp_ports(), &settings).ok_or(NO_PORT)?;
            if let Some(seconds) = spec.progress_deadline_seconds {
                settings.progress_deadline = Duration::from_secs(seconds.into());
            }
            Ok(settings)
        });
        let annotations: Annotations = of_template.into_iter().chain(own).collect();
        let mut owners = metadata.owner_references.iter();
        let is_owned_by_knative = owners
            .any(|owner| owner.kind == "Revision" && owner.api_version.starts_with("serving.knative.dev/"));
        let dotted_name = name.contains('.').then(|| format!("{name}.{namespace}"));
        let annotated =
            annotations.get(HOSTS).into_iter().flat_map(|hosts| hosts.split(',')).filter_map(settings::host);
        let hosts =
            dotted_name.as_deref().and_then(settings::host).into_iter().chain(annotated.take(MAX_HOSTS));
        Self {
            namespace: namespace.clone(),
            name: name.clone(),
            uid: metadata.uid.clone(),
            created: metadata.creation_timestamp.clone().unwrap_or_default(),
            generation: metadata.generation,
            pod_labels: spec.template.metadata.labels.clone(),
            replicas: spec.replicas.unwrap_or(1),
            is_served: !is_owned_by_knative && annotations.keys().any(|key| key.starts_with(PREFIX)),
            is_owned_by_knative,
            hosts: hosts.collect(),
            misspelling: settings::misspelling(&annotations),
            annotations,
            settings,
        }
    }

    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }

    /// What is wrong with its annotations.
    pub fn problem(&self) -> Option<&String> {
        self.settings.as_ref().err().or(self.misspelling.as_ref())
    }

    /// Whether an annotation sets this, rather than a default.
    pub fn sets(&self, setting: &str) -> bool {
        settings::spellings(setting).any(|key| self.annotations.contains_key(&key))
    }

    /// `NAME.NAMESPACE`, unless the name has a dot. Such a name could spell another tenant's host, as
    /// `api.example` in the namespace `dev` does, so that Deployment must ask for it among its `hosts`.
    pub fn own_host(&self) -> Option<String> {
        (!self.name.contains('.')).then(|| format!("{}.{}", self.name, self.namespace))
    }
}

/// The port that requests go to, and whether it speaks h2c. A port given by number need not be a listed one.
pub(crate) fn target_port(ports: &[Port], settings: &Settings) -> Option<(u16, bool)> {
    let wanted = settings.port.as_deref();
    let number = wanted.and_then(|wanted| wanted.parse().ok()).filter(|&number| number > 0);
    let listed = ports.iter().find(|port| {
        wanted.is_none_or(|name| !name.is_empty() && port.name == name) || Some(port.container_port) == number
    });
    let is_named_for_h2c = listed.is_some_and(|port| ["h2c", "grpc"].contains(&port.name.as_str()));
    Some((listed.map(|port| port.container_port).or(number)?, settings.h2c.unwrap_or(is_named_for_h2c)))
}

fn annotations(metadata: &Metadata) -> Annotations {
    let mut annotations = metadata.annotations.clone();
    annotations.retain(|key, _| key.starts_with(PREFIX) || key.starts_with("berth.dev/"));
    annotations
}
