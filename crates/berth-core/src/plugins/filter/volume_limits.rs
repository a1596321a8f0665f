//! A node can attach only so many volumes of each CSI driver, and none of a driver that it must have and lacks.
//! Ports `nodevolumelimits/csi.go`.

use std::cell::OnceCell;

use rustc_hash::FxHashSet;

use super::{
    ClusterEvent, Filter, FilterResult, NodeView, Prepared, Refusal,
    volume_binding::{self, Binding, Taken},
};
use crate::{
    model::{Handle, Key, Name, Pod, Volume},
    snapshot::{PreBindStep, Snapshot, Storage},
};

const FULL: Refusal =
    Refusal::resolvable("node(s) exceed max volume count", ClusterEvent::ROOM.union(ClusterEvent::STORAGE));

type Handles = FxHashSet<Handle>;

struct Limits<'a> {
    pod: &'a Pod,
    snapshot: &'a Snapshot,
    /// The drivers of its volumes that a node must have.
    required_drivers: Vec<Name>,
    /// What the pods ahead will choose, and what this pod can. Only a node near its limit needs these.
    choices: OnceCell<(Taken<'a>, Option<Binding<'a>>)>,
}

pub fn prepare<'a>(pod: &'a Pod, snapshot: &'a Snapshot) -> Prepared<'a> {
    let storage = &snapshot.storage;
    let drivers: Vec<_> = handles(pod, storage, |_| None).map(|handle| handle.driver).collect();
    if drivers.is_empty() {
        return Ok(None);
    }
    let required_drivers =
        drivers.into_iter().filter(|name| storage.driver(name).must_be_installed).collect();
    Ok(Some(Box::new(Limits { pod, snapshot, required_drivers, choices: OnceCell::new() })))
}

impl<'a> Limits<'a> {
    fn choices(&self) -> &(Taken<'a>, Option<Binding<'a>>) {
        self.choices.get_or_init(|| {
            let taken = volume_binding::taken_before(self.pod, self.snapshot);
            let binding = Binding::new(self.pod, &taken).ok();
            (taken, binding)
        })
    }
}

impl Filter for Limits<'_> {
    fn check(&self, view: &NodeView) -> FilterResult {
        let (storage, node) = (&self.snapshot.storage, view.node());
        let limits = storage.attach_limits(&node.name);
        if let Some(driver) =
            self.required_drivers.iter().find(|&it| limits.iter().all(|(name, _)| name != it))
        {
            let text = format!("{driver} CSI driver is not installed on the node");
            return Err(Refusal::because(text, ClusterEvent::STORAGE | ClusterEvent::NODE));
        }
        // An upper bound passes most nodes, and is far quicker than listing their volumes.
        let coming: usize = view.nominees().chain([self.pod]).map(|pod| pod.volumes.len()).sum();
        let at_most = view.state.volumes as usize + storage.attachment_count(&node.name) + coming;
        if limits.iter().all(|(_, limit)| at_most <= *limit) {
            return Ok(());
        }
        let (taken, binding) = self.choices();
        let steps = binding.as_ref().and_then(|binding| binding.serve(node).ok()).unwrap_or_default();
        let own_choice = |key: &Key| {
            steps.iter().find_map(|step| match step {
                PreBindStep::Volume { claim, volume, .. } if claim == key => Some(volume),
                _ => None,
            })
        };
        let wanted: Handles = handles(self.pod, storage, own_choice).collect();
        let fits = |attached: &Handles| {
            limits.iter().all(|(driver, limit)| {
                let new = wanted.difference(attached).filter(|handle| handle.driver == *driver).count();
                new == 0 || new + attached.iter().filter(|handle| handle.driver == *driver).count() <= *limit
            })
        };
        FULL.unless(outcomes(view, taken).iter().all(fits))
    }
}

/// The volumes that the node may have attached when the pod needs its own. The pod has to fit beside each set.
fn outcomes(view: &NodeView, taken: &Taken) -> Vec<Handles> {
    let storage = &view.snapshot.storage;
    let handles_of = |pod| handles(pod, storage, |claim| taken.choice(claim)?.1);
    let mut present: Handles = view.staying().flat_map(handles_of).collect();
    if !view.settling {
        let leaving: Handles = view.gone().flat_map(|gone| handles_of(&gone.pod)).collect();
        let lingering = storage.attachments(&view.node().name).filter_map(|(driver, volume)| {
            Some(Handle { driver: driver.clone(), id: storage.volume(volume)?.handle.as_ref()?.id.clone() })
        });
        present.extend(lingering.filter(|handle| !leaving.contains(handle)));
    }
    let nominated: Handles = view.nominees().flat_map(handles_of).collect();
    if nominated.is_empty() {
        return vec![present];
    }
    // A nominee counts on its victims' volumes being detached, so no pod may keep one of those attached.
    let residents = view.state.residents.iter().filter(|id| !view.gone.contains(id));
    let lasting = residents.map(|&id| view.snapshot.pod(id)).filter(|state| state.leaves_by().is_none());
    let settled = lasting.flat_map(|state| handles_of(&state.pod)).chain(nominated.iter().cloned()).collect();
    // A nominee may never arrive, so the pod cannot count on sharing its volumes.
    vec![&present | &nominated, present, settled]
}

/// `chosen` gives the volume that an unbound claim is going to get.
fn handles<'a>(
    pod: &Pod,
    storage: &Storage,
    chosen: impl Fn(&Key) -> Option<&'a Name>,
) -> impl Iterator<Item = Handle> {
    pod.volumes.iter().filter_map(move |volume| match volume {
        Volume::Attachable(handle) => Some(handle.clone()),
        Volume::Claim { name, .. } => {
            let key = Key::new(pod.key.namespace.clone(), name.clone());
            let claim = storage.claim(&key)?;
            match claim.volume_name.as_ref().or(chosen(&key)).and_then(|name| storage.volume(name)) {
                Some(volume) => volume.handle.clone(),
                // It will get one volume, whose name is not known yet.
                None => {
                    let driver = storage.class(&claim.traits.class)?.driver.clone();
                    Some(Handle { driver, id: format!("claim {key}").into() })
                }
            }
        }
        Volume::Disk { .. } => None,
    })
}
