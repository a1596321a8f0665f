//! Reads a live cluster once, with the user's own credentials, and writes nothing to it.

use anyhow::{Context, Result, ensure};
use berth_core::Config;
use berth_kube::{
    Api, api,
    listing::{self, Error, Pages, Selector},
    store,
};
use berth_objects::{
    kinds::{self, Collection},
    manifest::{Input, Keep, LIVE_ORIGIN, list_item, schema::snapshot},
};
use jiff::Timestamp;
use serde_json::{Value, value::RawValue};
use tokio::runtime::Runtime;

use crate::{
    config::running,
    input::kubeconfig,
    output::{terminal, terminal::Progress},
};

/// Where the shipped manifests put the scheduler.
const BERTH_NAMESPACE: &str = "berth-system";

#[derive(clap::Args)]
#[group(skip)]
pub struct Flags {
    #[command(flatten)]
    pub kubeconfig: kubeconfig::Flags,

    /// Where the running berth publishes its configuration [default: berth-system, else the context's]
    #[arg(long, value_name = "NAME", value_parser = namespace)]
    pub scheduler_namespace: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "these credentials may not list {0} across the cluster, and no answer is possible without them; choose another \
     --context, or ask an administrator for a `berth snapshot`"
)]
pub struct Forbidden(pub String);

pub struct Source {
    api: Api,
    runtime: Runtime,
}

/// Parses a namespace's name, which becomes a part of a URL.
pub fn namespace(text: &str) -> Result<String> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    ensure!(
        !text.is_empty() && text.chars().all(is_plain),
        "a namespace has lower-case letters, digits and '-'"
    );
    Ok(text.into())
}

impl Source {
    pub fn connect(flags: &kubeconfig::Flags) -> Result<Self> {
        // The worker fetches the next page while this thread reads one.
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        Ok(Self { api: Api::new(runtime.block_on(flags.connect())?), runtime })
    }

    /// That of the kubeconfig's context.
    pub fn namespace(&self) -> &str {
        self.api.namespace()
    }

    /// The objects that `berth snapshot` would write now, except that those of the `whole` kinds have all their fields.
    pub fn cluster(&self, whole: &[&str]) -> Result<Input> {
        let mut input = Input::default();
        self.read(whole, |object| {
            input.add_object(LIVE_ORIGIN, object);
            Ok(())
        })?;
        Ok(input)
    }

    /// The pods of one namespace, for a user who may not read the cluster. They are whole, and so have their messages.
    pub fn pods_of(&self, name: &str) -> Result<Input> {
        let (mut input, path) = (Input::default(), format!("/api/v1/namespaces/{}/pods", namespace(name)?));
        input.add_object(LIVE_ORIGIN, snapshot::header(Some(Timestamp::now())));
        let failure = self.list(path, kinds::v1("Pod", "", "pods"), Keep::Whole, &mut |pod| {
            input.add_object(LIVE_ORIGIN, pod);
            Ok(())
        })?;
        ensure!(
            failure != Some(Error::Forbidden),
            "these credentials may not list pods in namespace {name}; try another with -n"
        );
        failure.map_or(Ok(input), |error| Err(error).context("cannot list pods"))
    }

    /// The events of this reason, in one namespace or in all.
    pub fn events(&self, reason: &str, namespace: Option<&str>) -> Result<Vec<Value>, api::Error> {
        let path =
            namespace.map_or("/api/v1/events".into(), |name| format!("/api/v1/namespaces/{name}/events"));
        self.runtime.block_on(listing::list(&self.api, &path, Selector::Fields(&format!("reason={reason}"))))
    }

    /// The configurations that schedulers have published in this namespace, or else in the usual ones. No other is searched,
    /// since a tenant could put anything there.
    pub fn running_configs(&self, namespace: Option<&str>) -> Vec<Config> {
        let namespaces = namespace.map_or(vec![BERTH_NAMESPACE, self.namespace()], |name| vec![name]);
        let texts = |name| self.runtime.block_on(store::texts(&self.api, name, running::KEY)).ok();
        let texts =
            namespaces.into_iter().filter_map(texts).find(|texts| !texts.is_empty()).unwrap_or_default();
        let warn = |error: &anyhow::Error| {
            terminal::warn(&format_args!("cannot read a running berth's configuration: {error:#}"))
        };
        texts.iter().filter_map(|text| running::parse(text).inspect_err(warn).ok()).collect()
    }

    /// Passes `take` a snapshot's header and then each object. Two pages are held at a time.
    pub fn read(&self, whole: &[&str], mut take: impl FnMut(Value) -> Result<()>) -> Result<()> {
        take(snapshot::header(Some(Timestamp::now())))?;
        for collection in kinds::collections() {
            let keep = if whole.contains(&collection.kind) { Keep::Whole } else { Keep::Slim };
            let Some(failure) = self.list(collection.path(), collection, keep, &mut take)? else { continue };
            let resource = collection.resource();
            match (failure, effect_of_lacking(collection.kind)) {
                (Error::Unserved, Some(_)) => {}
                (Error::Forbidden, Some(effect)) => {
                    terminal::warn(&format_args!("may not list {resource}, so {effect}"))
                }
                (Error::Forbidden, None) => return Err(Forbidden(resource).into()),
                (error, _) => return Err(error).with_context(|| format!("cannot list {resource}")),
            }
        }
        Ok(())
    }

    /// Fails only if `take` does. Returns why the list has ended early, if it has.
    fn list(
        &self,
        path: String,
        collection: Collection,
        keep: Keep,
        take: &mut impl FnMut(Value) -> Result<()>,
    ) -> Result<Option<Error>> {
        let api = if keep == Keep::Slim { &self.api.slimming(&collection) } else { &self.api };
        let (mut pages, progress) =
            (Pages::new(api, path), Progress::new(&format!("reading {}", collection.plural)));
        loop {
            let page = match self.runtime.block_on(pages.next::<Box<RawValue>>()) {
                Ok(Some(page)) => page,
                end => return Ok(end.err()),
            };
            progress.add(page.len());
            for item in page {
                match list_item(item.get(), &collection, keep) {
                    Ok(object) => take(object)?,
                    Err(why) => progress
                        .line(&format!("warning: one of the {} is left out: {why}", collection.resource())),
                }
            }
        }
    }
}

/// What goes wrong if this kind cannot be listed. `None` if the kind is required.
fn effect_of_lacking(kind: &str) -> Option<&'static str> {
    Some(match kind {
        "Node" | "Pod" => return None,
        "PodDisruptionBudget" => "disruption budgets are ignored",
        "Namespace" => "namespace selectors see no labels but the name",
        "PriorityClass" => "new pods can name only the system priority classes",
        "RuntimeClass" => "new pods lack the overhead and node selector of their class",
        "PodGroup" => "the gangs that they define seem incomplete",
        "Queue" => "quotas and limits are ignored",
        "Service" => "pods are not spread by their Services",
        "PersistentVolumeClaim" | "PersistentVolume" | "StorageClass" => {
            "pods with volume claims may seem stuck"
        }
        "CSINode" | "VolumeAttachment" => "limits on attached volumes may be missed",
        "CSIDriver" | "CSIStorageCapacity" => "storage capacity is misjudged",
        "DeviceClass" | "DeviceTaintRule" | "ResourceSlice" | "ResourceClaim" | "ResourceClaimTemplate" => {
            "pods with device claims may seem stuck"
        }
        "TrainingRuntime" | "ClusterTrainingRuntime" => "new TrainJobs cannot be simulated",
        _ => "these workloads are unknown, though their pods are counted",
    })
}
