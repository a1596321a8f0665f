//! Reads a live cluster once, with the user's own credentials, and writes nothing to it.

use anyhow::{Context, Result, bail};
use berth_kube::{
    Api,
    listing::{Error, Pages},
};
use berth_objects::{
    kinds::Collection,
    manifest::{Input, LIVE_ORIGIN, schema::snapshot, slim_item},
};
use jiff::Timestamp;
use serde_json::{Value, value::RawValue};
use tokio::runtime::Runtime;

use crate::{
    input::kubeconfig,
    output::{terminal, terminal::Progress},
};

pub struct Live {
    pub input: Input,
    /// The namespace of the kubeconfig's context.
    pub namespace: String,
}

/// Reads the objects that `berth snapshot` would write now.
pub fn read_cluster(flags: &kubeconfig::Flags) -> Result<Live> {
    let (source, mut input) = (Source::connect(flags)?, Input::default());
    source.read(|object| {
        input.add_object(LIVE_ORIGIN, object);
        Ok(())
    })?;
    Ok(Live { input, namespace: source.api.namespace().to_owned() })
}

pub struct Source {
    api: Api,
    runtime: Runtime,
}

impl Source {
    pub fn connect(flags: &kubeconfig::Flags) -> Result<Self> {
        // The worker fetches the next page while this thread reads one.
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        Ok(Self { api: Api::new(runtime.block_on(flags.connect())?), runtime })
    }

    /// Passes `take` a snapshot's header and then each slimmed object. Two pages are held at a time.
    pub fn read(&self, mut take: impl FnMut(Value) -> Result<()>) -> Result<()> {
        take(snapshot::header(Some(Timestamp::now())))?;
        berth_objects::kinds::collections().try_for_each(|collection| self.read_kind(collection, &mut take))
    }

    fn read_kind(&self, collection: Collection, take: &mut impl FnMut(Value) -> Result<()>) -> Result<()> {
        let (mut pages, resource) = (Pages::new(self.api.clone(), collection), collection.resource());
        let progress = Progress::new(&format!("reading {}", collection.plural));
        let failure = loop {
            let page = match self.runtime.block_on(pages.next::<Box<RawValue>>()) {
                Ok(Some(page)) => page,
                Ok(None) => return Ok(()),
                Err(error) => break error,
            };

            progress.add(page.len());
            for item in page {
                match slim_item(item.get(), &collection) {
                    Ok(object) => take(object)?,
                    Err(why) => terminal::warn(&format_args!("one of the {resource} is left out: {why}")),
                }
            }
        };
        // The counter is cleared first, so that a warning starts on a line of its own.
        drop(progress);
        match (failure, effect_of_lacking(collection.kind)) {
            (Error::Unserved, Some(_)) => {}
            (Error::Forbidden, Some(effect)) => {
                terminal::warn(&format_args!("may not list {resource}, so {effect}"))
            }
            (Error::Forbidden, None) => bail!(
                "these credentials may not list {resource} across the cluster, and no answer is possible \
                 without them; choose another --context, or ask an administrator for a `berth snapshot`"
            ),
            (error, _) => return Err(error).with_context(|| format!("cannot list {resource}")),
        }
        Ok(())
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
        _ => "these workloads are unknown, though their pods are counted",
    })
}
