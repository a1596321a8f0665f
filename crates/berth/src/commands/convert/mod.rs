//! `berth convert`: berth's equivalent of Knative's, kube-scheduler's, KAI's, Volcano's and Kueue's objects.

mod fields;
mod knative_config;
mod knative_service;
mod kueue;
mod queues;
mod scheduler_config;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use berth_objects::{
    manifest::{Keep, Manifest},
    raw,
};
use serde_json::{Map, Value, json};

use self::{fields::Fields, kueue::Kueue};
use crate::{config, exit::Exit, input::files, output::terminal};

const EXAMPLES: &str = "Examples:
  kubectl get ksvc model -o yaml | berth convert - | kubectl apply -f -
  kubectl get configmap -n knative-serving config-autoscaler config-defaults -o yaml | berth convert -
  berth convert kube-scheduler.yaml > berth.yaml
  kubectl get clusterqueues,cohorts,localqueues,resourceflavors -A -o yaml | berth convert -

Each field that is not carried over is listed on standard error.";

/// Print berth's equivalent of a Knative Service, Knative's settings, a KubeSchedulerConfiguration or others' queues
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Manifests: files, folders, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// The gateway's DNS name, which a converted Service leads to
    #[arg(long, value_name = "NAME", default_value = "berth-gateway.berth-system.svc.cluster.local")]
    gateway: String,
}

/// What the input has come to so far. All settings go into one configuration.
#[derive(Default)]
struct Converted {
    objects: Vec<Value>,
    gateway: Option<Map<String, Value>>,
    profiles: Vec<Value>,
    kueue: Kueue,
}

pub fn run(args: Args) -> Result<Exit> {
    let input = files::read(&args.files, Keep::Whole);
    let mut converted = Converted { kueue: Kueue::of(input.objects()), ..Converted::default() };
    let mut problems = input.problems;
    for Manifest { source, object, .. } in input.manifests {
        let object = object.unpack();
        match converted.add(&object, &args.gateway) {
            Ok(losses) => losses.iter().for_each(|loss| terminal::warn(&source.problem(&object, loss))),
            Err(fault) => problems.push(source.problem(&object, fault)),
        }
    }
    problems.iter().for_each(terminal::complain);
    converted.objects.extend(converted.kueue.implied_cohorts());
    let configuration = converted.configuration()?;
    if configuration.is_some() && !converted.objects.is_empty() {
        terminal::warn(&"the last document is a file for --config, which kubectl does not take");
    }
    let documents: Vec<_> = converted.objects.into_iter().chain(configuration).collect();
    ensure!(!documents.is_empty(), "found nothing to convert");
    terminal::print(|out| documents.iter().try_for_each(|document| terminal::write_yaml(out, document)))?;
    Ok(if problems.is_empty() { Exit::Success } else { Exit::BadInput })
}

impl Converted {
    /// Returns what could not be carried over.
    fn add(&mut self, object: &Value, gateway: &str) -> Result<Vec<String>, String> {
        let mut fields = Fields::of(object);
        let known = self.objects.len();
        let group = raw::text(&object["apiVersion"]).split('/').next().unwrap_or_default();
        match (group, raw::kind(object), raw::name(object)) {
            ("serving.knative.dev", "Service", _) => {
                self.objects.extend(knative_service::convert(&mut fields, gateway)?)
            }
            (_, "KnativeServing", _) => {
                knative_config::convert_operator(&mut fields, self.gateway.get_or_insert_default())
            }
            (_, "ConfigMap", name @ ("config-autoscaler" | "config-defaults")) => {
                knative_config::convert(&mut fields, "/data", name, self.gateway.get_or_insert_default());
            }
            (_, "KubeSchedulerConfiguration", _) => {
                self.profiles.extend(scheduler_config::convert(&mut fields))
            }
            ("scheduling.run.ai", "Queue", _) => self.objects.push(queues::of_kai(&mut fields)),
            ("scheduling.volcano.sh", "Queue", _) => self.objects.extend(queues::of_volcano(&mut fields)),
            (kueue::GROUP, kind @ ("ClusterQueue" | "Cohort" | "LocalQueue" | "ResourceFlavor"), _) => {
                self.objects.extend(self.kueue.convert(kind, &mut fields))
            }
            _ => return Ok(vec!["skipped, since berth has no equivalent of it".into()]),
        }
        if let Some(queue) = self.objects.get(known).filter(|converted| raw::kind(converted) == "Queue")
            && let Err(fault) = berth_sim::cluster::validate(queue)
        {
            self.objects.pop();
            return Err(format!("would give an invalid Queue: {fault}"));
        }
        Ok(fields.losses())
    }

    fn configuration(&mut self) -> Result<Option<Value>> {
        let profiles = Some(std::mem::take(&mut self.profiles)).filter(|profiles| !profiles.is_empty());
        let parts =
            [("profiles", profiles.map(Value::from)), ("gateway", self.gateway.take().map(Value::from))];
        let mut configuration = None;
        for (key, part) in parts.into_iter().filter_map(|(key, part)| Some((key, part?))) {
            configuration
                .get_or_insert_with(|| json!({"apiVersion": "berth.dev/v1", "kind": "Configuration"}))[key] =
                part;
        }
        if let Some(configuration) = &configuration {
            config::parse_in(Path::new(""), &configuration.to_string())
                .context("the settings together are not valid")?;
        }
        Ok(configuration)
    }
}
