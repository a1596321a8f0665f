//! Kueue's ClusterQueues and Cohorts, with what its LocalQueues and ResourceFlavors say about them.

use std::collections::{BTreeMap, BTreeSet};

use berth_core::model::{Amount, CPU, Labels, Name, format_amount, gpu_model, is_gpu};
use berth_objects::raw;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    fields::Fields,
    queues::{self, quantity},
};

pub const GROUP: &str = "kueue.x-k8s.io";

/// What the whole input tells, since its objects refer to each other in any order.
#[derive(Default)]
pub struct Kueue {
    cluster_queues: BTreeSet<String>,
    /// The Cohorts that are there, and those that are named as parents, for which Kueue needs no object.
    cohorts: BTreeSet<String>,
    parents: BTreeSet<String>,
    /// By ClusterQueue, the namespaces that have a LocalQueue for it.
    namespaces: BTreeMap<String, BTreeSet<String>>,
    /// By ResourceFlavor.
    models: BTreeMap<String, Name>,
}

/// A quota, and a limit unless borrowing has none.
#[derive(Clone, Copy)]
struct Amounts(Amount, Option<Amount>);

impl Kueue {
    pub fn of(objects: impl Iterator<Item = Value>) -> Self {
        let mut kueue = Self::default();
        for object in objects.filter(|object| raw::group(object) == Some(GROUP)) {
            let (name, spec) = (raw::name(&object).to_owned(), &object["spec"]);
            match raw::kind(&object) {
                "ClusterQueue" => _ = kueue.cluster_queues.insert(name),
                "Cohort" => _ = kueue.cohorts.insert(name),
                "LocalQueue" => {
                    let namespace = raw::text_or(&object["metadata"]["namespace"], "default");
                    kueue
                        .namespaces
                        .entry(raw::text(&spec["clusterQueue"]).into())
                        .or_default()
                        .insert(namespace.into());
                }
                "ResourceFlavor" => {
                    let labels = Labels::deserialize(&spec["nodeLabels"]).unwrap_or_default();
                    kueue.models.extend(gpu_model(&labels).map(|model| (name, model.clone())));
                }
                _ => {}
            }
        }
        kueue
    }

    /// `None` for an object that only goes into others.
    pub fn convert(&mut self, kind: &str, fields: &mut Fields) -> Option<Value> {
        match kind {
            "ClusterQueue" => return Some(self.cluster_queue(fields)),
            "Cohort" => return Some(self.cohort(fields)),
            "LocalQueue" => self.local_queue(fields),
            _ => {
                _ = fields.take_if("/spec/nodeLabels", |labels| {
                    gpu_model(&Labels::deserialize(labels).ok()?).cloned()
                })
            }
        }
        fields.take("/metadata");
        None
    }

    /// The parents that have no Cohort in the input.
    pub fn implied_cohorts(&self) -> impl Iterator<Item = Value> {
        self.parents.difference(&self.cohorts).map(|name| queues::queue(&self.cohort_name(name)))
    }

    /// Cohorts and ClusterQueues become one kind, so their names must differ.
    fn cohort_name(&self, name: &str) -> String {
        if self.cluster_queues.contains(name) { format!("{name}-cohort") } else { name.into() }
    }

    fn take_parent(&mut self, fields: &mut Fields, spellings: [&str; 2], queue: &mut Value) -> bool {
        let Some(parent) = spellings.iter().find_map(|pointer| queues::take_parent(fields, pointer)) else {
            return false;
        };
        queue["spec"]["parent"] = self.cohort_name(&parent).into();
        self.parents.insert(parent);
        true
    }

    fn cohort(&mut self, fields: &mut Fields) -> Value {
        let mut queue = queues::named_like(fields);
        queue["metadata"]["name"] = self.cohort_name(raw::name(&queue)).into();
        self.take_parent(fields, ["/spec/parentName", "/spec/parent"], &mut queue);
        queues::take_weight(fields, "/spec/fairSharing/weight", &mut queue);
        queue
    }

    fn local_queue(&self, fields: &mut Fields) {
        let namespace = raw::text_or(fields.get("/metadata/namespace"), "default").to_owned();
        fields.take_if("/spec/clusterQueue", |name| self.cluster_queues.get(name.as_str()?));
        if self.namespaces.values().filter(|namespaces| namespaces.contains(&namespace)).count() > 1 {
            fields.remark(
                "/metadata/namespace",
                "has several queues; its pods choose one with the label berth.dev/queue",
            );
        }
    }

    fn cluster_queue(&mut self, fields: &mut Fields) -> Value {
        let mut queue = queues::named_like(fields);
        let may_borrow = self.take_parent(fields, ["/spec/cohortName", "/spec/cohort"], &mut queue);
        queues::take_weight(fields, "/spec/fairSharing/weight", &mut queue);
        for (pointer, default) in [("/spec/queueingStrategy", "BestEffortFIFO"), ("/spec/stopPolicy", "None")]
        {
            fields.take_if(pointer, |value| (value == default).then_some(()));
        }
        match (self.namespaces.get(raw::name(&queue)), fields.take("/spec/namespaceSelector")) {
            (_, Value::Null) => {
                fields.remark("/spec/namespaceSelector", "left out, so no namespace may use the queue")
            }
            (None, selector) => queue["spec"]["namespaceSelector"] = selector,
            (Some(namespaces), selector) => {
                queue["spec"]["namespaces"] = json!(namespaces);
                if selector != json!({}) {
                    fields.remark(
                        "/spec/namespaceSelector",
                        "replaced by the namespaces of the queue's LocalQueues",
                    );
                }
            }
        }
        let (resources, models) = self.take_quotas(fields, may_borrow);
        if may_borrow && resources.values().any(|Amounts(_, limit)| limit.is_none()) {
            fields.remark(
                "/spec/resourceGroups",
                "with no borrowingLimit it may borrow any idle room, not only its cohort's",
            );
        }
        for (resource, Amounts(quota, limit)) in resources {
            for (field, amount) in ["quota", "limit"].into_iter().zip([quota].into_iter().chain(limit)) {
                queue["spec"][field][&resource] = format_amount(&resource, amount).into();
            }
        }
        let model = |(model, Amounts(quota, limit)): (Name, Amounts)| {
            let mut entry = json!({"model": model, "quota": quota.min(i32::MAX.into()) as i32});
            limit.into_iter().for_each(|limit| entry["limit"] = (limit.min(i32::MAX.into()) as i32).into());
            entry
        };
        if !models.is_empty() {
            queue["spec"]["models"] = models.into_iter().map(model).collect();
        }
        queue
    }

    /// The sums over all flavors, by resource and by GPU model.
    fn take_quotas(
        &self,
        fields: &mut Fields,
        may_borrow: bool,
    ) -> (BTreeMap<String, Amounts>, BTreeMap<Name, Amounts>) {
        let (mut resources, mut models) = (BTreeMap::new(), BTreeMap::new());
        for (_, group) in fields.children("/spec/resourceGroups") {
            fields.take(&format!("{group}/coveredResources"));
            let flavors = fields.children(&format!("{group}/flavors"));
            for (_, flavor) in &flavors {
                let model = self.models.get(raw::text(&fields.take(&format!("{flavor}/name"))));
                if model.is_none() && flavors.len() > 1 {
                    fields.remark(flavor, "added to the other flavors, since no ResourceFlavor in the input gives it a GPU model");
                }
                for (_, entry) in fields.children(&format!("{flavor}/resources")) {
                    let resource = raw::text(&fields.take(&format!("{entry}/name"))).to_owned();
                    let mut take = |field: &str| {
                        let quantity = fields.take_if(&format!("{entry}/{field}"), quantity)?;
                        Some(if resource == CPU { quantity.millis() } else { quantity.units() })
                    };
                    let (quota, borrowing) = (take("nominalQuota").unwrap_or(0), take("borrowingLimit"));
                    let amounts = Amounts(
                        quota,
                        if may_borrow { borrowing.map(|more| quota + more) } else { Some(quota) },
                    );
                    model
                        .iter()
                        .filter(|_| is_gpu(&resource))
                        .for_each(|&model| amounts.add_to(&mut models, model.clone()));
                    amounts.add_to(&mut resources, resource);
                }
            }
        }
        (resources, models)
    }
}

impl Amounts {
    fn add_to<K: Ord>(self, sums: &mut BTreeMap<K, Self>, key: K) {
        let sum = sums.entry(key).or_insert(Self(0, Some(0)));
        *sum = Self(sum.0 + self.0, sum.1.zip(self.1).map(|(sum, limit)| sum + limit));
    }
}
