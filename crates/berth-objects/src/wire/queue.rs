//! berth's own Queue, and the other schedulers' spellings for the name of a pod's queue.

use std::collections::BTreeMap;

use berth_core::model::{
    self, Amount, CPU, Key, Kind, LabelSelector, Name, Object, QUEUE_LABEL, Quantity, QuotaResource,
    is_tracked,
};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;

use super::{DecodeError, Meta, Parts, StandIn, Wire, non_empty, text_at};

pub type Queue = Parts<Spec>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    parent: Name,
    namespaces: Vec<Name>,
    namespace_selector: Option<LabelSelector>,
    quota: BTreeMap<ResourceName, NonNegative>,
    limit: BTreeMap<ResourceName, NonNegative>,
    weight: Option<u32>,
    #[serde(deserialize_with = "distinct_models")]
    models: Vec<Model>,
}

#[derive(Deserialize)]
struct Model {
    model: Name,
    quota: Option<NonNegative>,
    limit: Option<NonNegative>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "Name")]
struct ResourceName(Name);

impl TryFrom<Name> for ResourceName {
    type Error = String;

    fn try_from(name: Name) -> Result<Self, String> {
        // A ResourceQuota's spellings would count nothing here.
        if is_tracked(&name) && !["requests.", "limits.", "count/"].iter().any(|it| name.starts_with(it)) {
            return Ok(Self(name));
        }
        Err(format!("{name:?} is not a resource that pods request, such as cpu, memory or nvidia.com/gpu"))
    }
}

#[derive(Deserialize)]
#[serde(try_from = "Quantity")]
struct NonNegative(Quantity);

impl TryFrom<Quantity> for NonNegative {
    type Error = &'static str;

    fn try_from(quantity: Quantity) -> Result<Self, Self::Error> {
        if quantity.millis() < 0 { Err("expected 0 or more") } else { Ok(Self(quantity)) }
    }
}

fn distinct_models<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Model>, D::Error> {
    let mut models = Vec::<Model>::deserialize(deserializer)?;
    models.sort_by(|a, b| a.model.cmp(&b.model));
    match models.windows(2).find(|pair| pair[0].model == pair[1].model) {
        Some(twice) => Err(D::Error::custom(format!("model {:?} is listed twice", twice[0].model))),
        None => Ok(models),
    }
}

impl Wire for Queue {
    const STAND_IN: Option<StandIn> = Some(stand_in);

    fn into_model(self, _: Kind) -> Object {
        let Self { metadata, spec, .. } = self;
        let of_resources = |written: BTreeMap<ResourceName, NonNegative>| -> BTreeMap<_, _> {
            written
                .into_iter()
                .map(|(name, quantity)| amount(QuotaResource::Resource(name.0), quantity))
                .collect()
        };
        let (mut quota, mut limit) = (of_resources(spec.quota), of_resources(spec.limit));
        for model in spec.models {
            let of_model = |quantity| amount(QuotaResource::Model(model.model.clone()), quantity);
            quota.extend(model.quota.map(of_model));
            limit.extend(model.limit.map(of_model));
        }
        let queue = model::Queue {
            uid: metadata.uid,
            parent: non_empty(spec.parent),
            namespaces: spec.namespaces,
            namespace_selector: spec.namespace_selector,
            quota,
            limit,
            weight: spec.weight.unwrap_or(1),
            unreadable: None,
        };
        Object::Queue(metadata.name, Box::new(queue))
    }
}

/// Rounds down, so that a limit is never passed.
fn amount(resource: QuotaResource, NonNegative(quantity): NonNegative) -> (QuotaResource, Amount) {
    let amount = quantity.millis() / if resource.name() == CPU { 1 } else { 1000 };
    (resource, amount)
}

/// An unreadable queue keeps its namespaces and its place in the tree, so that their pods escape no limit.
fn stand_in(key: &Key, queue: &Value, error: &DecodeError) -> Object {
    let queue = model::Queue {
        uid: text_at(queue, "/metadata/uid"),
        parent: non_empty(text_at(queue, "/spec/parent")),
        namespaces: Vec::deserialize(&queue["spec"]["namespaces"]).unwrap_or_default(),
        namespace_selector: Option::deserialize(&queue["spec"]["namespaceSelector"]).unwrap_or_default(),
        unreadable: Some(error.to_string().into()),
        ..model::Queue::default()
    };
    Object::Queue(key.name.clone(), Box::new(queue))
}

/// The queue that a pod or a workload names for KAI, Volcano or YuniKorn.
pub fn other_queue(meta: &Meta) -> Option<Name> {
    let labels = ["kai.scheduler/queue", "runai/queue", "volcano.sh/queue-name", "yunikorn.apache.org/queue"];
    let annotations =
        ["scheduling.volcano.sh/queue-name", "volcano.sh/queue-name", "yunikorn.apache.org/queue"];
    let names = labels
        .map(|key| meta.labels.get(key))
        .into_iter()
        .chain(annotations.map(|key| meta.annotations.get(key)));
    names.chain([meta.labels.get("queue")]).flatten().find(|name| !name.is_empty()).cloned()
}

/// A workload's labels do not reach its pods, so its queue is read from the workload itself.
pub fn queue_of_workload(meta: &Meta) -> Option<Name> {
    meta.labels.get(QUEUE_LABEL).cloned().or_else(|| other_queue(meta))
}
