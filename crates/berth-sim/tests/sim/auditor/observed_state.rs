//! The cluster as the engine could know it: the watch events that it has had, and its own writes in flight.
//!
//! Objects come from the watch events, and binds and evictions from the writes. The engine's snapshot supplies
//! only the intentions that it has not written yet, through [`Intentions`].

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use berth_check::{ALLOWANCES, EVICTION_PENDING, Policy, REFUSED, RESERVED, Reclaim, World};
use berth_core::{
    Config,
    config::{Backfill, Profile, ReclaimUpTo},
    model::{Key, Name, Rank},
    protocol::PodRef,
    snapshot::{Place, Snapshot},
};
use berth_objects::{decode::Decoder, raw};
use berth_sim::cluster::{WatchEvent, set_fence, timestamp};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

/// No API server applies a write later than this.
const LONGEST_DOUBT: SignedDuration = SignedDuration::from_secs(90);

/// The name of a node, by the UID of a pod.
type NodeByPod = HashMap<String, String>;

/// Where the engine means its pending pods to go.
#[derive(Default)]
pub struct Intentions {
    pub assumed: Vec<(PodRef, Name)>,
    pub nominated: Vec<(PodRef, Name)>,
    pub reserved: Vec<(PodRef, Name)>,
}

impl Intentions {
    pub fn of(snapshot: &Snapshot) -> Self {
        let mut intentions = Self::default();
        for (_, state) in snapshot.pods() {
            let (list, node) = match state.place {
                Place::Assumed(node) => (&mut intentions.assumed, node),
                Place::Nominated(node) => (&mut intentions.nominated, node),
                Place::Reserved(node) => (&mut intentions.reserved, node),
                _ => continue,
            };
            list.push(((&state.pod).into(), snapshot.node(node).node.name.clone()));
        }
        intentions
    }
}

/// The node that one of the lists of [`Intentions`] gives a pod.
pub fn node_of<'a>(list: &'a [(PodRef, Name)], uid: &str) -> Option<&'a str> {
    list.iter().find(|(pod, _)| pod.uid == uid).map(|(_, node)| node.as_str())
}

pub struct ObservedState {
    pub config: Config,
    decoder: Decoder,
    /// By key. The nodes are without this instance's fences, which its own pods ignore.
    nodes: BTreeMap<String, Arc<Value>>,
    pods: BTreeMap<String, Arc<Value>>,
    /// By UID, each pod that has succeeded, as a deleted pod. It may count towards its gang after it has gone.
    succeeded: BTreeMap<String, Arc<Value>>,
    /// The objects of other kinds, by kind and key.
    objects: BTreeMap<(String, String), Arc<Value>>,
    pub binds_in_flight: NodeByPod,
    pub binds_landed: NodeByPod,
    /// By UID, when the victim of each eviction that was sent should be gone. One that fails
    /// is taken out again.
    pub evictions: HashMap<String, Timestamp>,
    /// The UIDs of the pods that an event or a write has named as victims.
    pub victims: HashSet<String>,
    /// By a ResourceClaim's key, the version that its latest write was meant for, and when that was sent.
    pub claim_writes: HashMap<String, (Name, Timestamp)>,
    /// The intentions before and after the engine was last called.
    pub before: Intentions,
    pub after: Intentions,
}

impl ObservedState {
    pub fn new(config: &Config) -> Self {
        let (nodes, pods, objects, binds_in_flight, binds_landed, evictions, victims, before, after) =
            Default::default();
        let (config, decoder) = (config.clone(), Decoder::new(config));
        Self {
            config,
            decoder,
            nodes,
            pods,
            objects,
            binds_in_flight,
            binds_landed,
            evictions,
            victims,
            succeeded: BTreeMap::new(),
            claim_writes: HashMap::new(),
            before,
            after,
        }
    }

    pub fn delivered(&mut self, WatchEvent { object, deleted, .. }: &WatchEvent) {
        let key = raw::key(object);
        if raw::kind(object) == "Pod" && object["status"]["phase"] == "Succeeded" {
            let mut pod = Value::clone(object);
            raw::set_default(&mut pod, "metadata.deletionTimestamp", Timestamp::UNIX_EPOCH.to_string());
            self.succeeded.insert(raw::uid(object).to_owned(), pod.into());
        }
        match (raw::kind(object), deleted) {
            ("Node", true) => self.nodes.remove(&key),
            ("Node", false) => {
                let mut node = Value::clone(object);
                set_fence(&mut node, &self.config.instance(), false);
                self.nodes.insert(key, node.into())
            }
            ("Pod", true) => self.pods.remove(&key),
            ("Pod", false) => self.pods.insert(key, with_request_rules(object, &self.decoder)),
            (_, true) => self.objects.remove(&(raw::full_kind(object), key)),
            (_, false) => self.objects.insert((raw::full_kind(object), key), object.clone()),
        };
    }

    pub fn forget_kind(&mut self, kind: &str) {
        match kind {
            "Node" => self.nodes.clear(),
            "Pod" => self.pods.clear(),
            _ => self.objects.retain(|(other, _), _| other != kind),
        }
    }

    pub fn profile(&self, pod: &Value) -> Option<&Profile> {
        self.config.profile(raw::text(&pod["spec"]["schedulerName"]))
    }

    /// Whether a pending pod has a fellow member that has succeeded.
    pub fn has_finished_members(&self) -> bool {
        let has_one =
            |pod: &Value| self.succeeded.values().any(|done| berth_check::gangs::together(pod, done));
        self.pods().any(|pod| raw::is_pending(pod) && has_one(pod))
    }

    pub fn pods(&self) -> impl Iterator<Item = &Value> {
        self.pods.values().map(Arc::as_ref)
    }

    /// The cluster as the watches show it, with the engine's reservations.
    pub fn world(&self, now: Timestamp) -> World {
        let [nodes, mut pods] = [&self.nodes, &self.pods].map(|map| Vec::from_iter(map.values().cloned()));
        for pod in &mut pods {
            if let Some(node) = node_of(&self.after.reserved, raw::uid(pod)) {
                raw::set_entry(Arc::make_mut(pod), "metadata.annotations", RESERVED, node);
            }
        }
        let is_gone =
            |pod: &&Arc<Value>| self.pods.get(&raw::key(pod)).is_none_or(|it| raw::uid(it) != raw::uid(pod));
        pods.extend(self.succeeded.values().filter(is_gone).cloned());
        let mut objects: Vec<_> = self.objects.values().cloned().collect();
        if self.has_unseen_claim_write(now) {
            // Nobody can tell which devices are free. Without the classes, the checker leaves allocation open.
            objects.retain(|object| raw::kind(object) != "DeviceClass");
        }
        World { nodes, pods, objects, now, policy: Policy::default() }
    }

    fn has_unseen_claim_write(&self, now: Timestamp) -> bool {
        self.claim_writes.iter().any(|(key, (version, sent))| {
            let claim = self.objects.get(&("ResourceClaim".to_owned(), key.clone()));
            now < *sent + LONGEST_DOUBT
                && claim.is_some_and(|claim| claim["metadata"]["resourceVersion"] == version.as_str())
        })
    }

    /// The cluster as it was before the decision about these pods and victims, under the pods' own profile.
    pub fn world_before(
        &self,
        snapshot: &Snapshot,
        now: Timestamp,
        decided: &[&PodRef],
        victims: &[&PodRef],
    ) -> World {
        let mut world = self.world(now);
        world.policy = self.policy(self.config.profile(&decided[0].scheduler_name).unwrap());
        let priority = decided.iter().map(|pod| pod.priority).min().unwrap();
        let rank = Rank {
            priority,
            queue: snapshot.pod_id(&decided[0].key).and_then(|id| snapshot.pod(id).pod.shape.queue),
        };
        for pod in &mut world.pods {
            let uid = raw::uid(pod).to_owned();
            let is_among = |pods: &[&PodRef]| pods.iter().any(|other| other.uid == uid);
            if is_among(decided) {
                // Pods that are bound together have given up their nominations to each other.
                let keeps_nomination = decided.len() == 1 || !victims.is_empty();
                nominate(pod, if keeps_nomination { node_of(&self.before.nominated, &uid) } else { None });
                continue;
            }
            self.add_node(pod, &uid, is_among(victims));
            if !is_among(victims)
                && raw::is_active(pod)
                && let Some(due) = self.gone_by(pod, snapshot, rank)
            {
                let pod = Arc::make_mut(pod);
                raw::set_entry(pod, "metadata.annotations", EVICTION_PENDING, true);
                raw::set(pod, "metadata.deletionTimestamp", due.to_string());
            }
        }
        world
    }

    /// Gives a pod the node or the nomination that the engine has settled on, which no watch may show yet.
    fn add_node(&self, pod: &mut Arc<Value>, uid: &str, is_victim: bool) {
        if raw::node_name(pod).is_some() {
            return;
        }
        let bound = self.binds_landed.get(uid).or(self.binds_in_flight.get(uid)).map(String::as_str);
        // A victim that is only assumed loses its node in the step that picks it.
        let assumed_victim = if is_victim { node_of(&self.before.assumed, uid) } else { None };
        if let Some(node) = bound.or(assumed_victim).or(node_of(&self.after.assumed, uid)) {
            raw::set(Arc::make_mut(pod), "spec.nodeName", node);
        } else if self.profile(pod).is_some() {
            nominate(pod, node_of(&self.after.nominated, uid));
        }
    }

    /// When a victim should be gone, for a decision at this rank. No event tells that a plan has been
    /// dropped, so the snapshot is asked about a victim whose eviction is not sent yet.
    fn gone_by(&self, pod: &Value, snapshot: &Snapshot, rank: Rank) -> Option<Timestamp> {
        self.victims.get(raw::uid(pod))?;
        if let Some(&due) = self.evictions.get(raw::uid(pod)) {
            return Some(due);
        }
        let id = snapshot.pod_id(&Key::new(raw::namespace(pod), raw::name(pod)))?;
        rank.departure_of(snapshot.pod(id)).map(timestamp)
    }

    pub fn policy(&self, profile: &Profile) -> Policy {
        let (settings, pool) = (&profile.preemption, &self.config.node_selector.0);
        let signed = |span: Duration| span.try_into().unwrap_or(SignedDuration::MAX);
        Policy {
            stuck_after: signed(settings.stuck_victim_timeout),
            min_runtime: signed(settings.min_runtime),
            fillers_below: profile.fillers_below.into(),
            max_remote_victims: settings.max_remote_victims,
            strict_budgets: settings.strict_budgets,
            honor_do_not_preempt: settings.honor_do_not_preempt,
            reclaim: match self.config.reclaim {
                ReclaimUpTo::Quota => Reclaim::Quota,
                ReclaimUpTo::Share => Reclaim::Share,
                ReclaimUpTo::Never => Reclaim::Never,
            },
            backfill: match profile.backfill {
                Backfill::Safe => berth_check::Backfill::Safe,
                Backfill::Any => berth_check::Backfill::Any,
                Backfill::Never => berth_check::Backfill::Never,
            },
            consolidate: profile.consolidate,
            pool: (!pool.is_empty()).then(|| json!({"matchExpressions": pool})),
        }
    }
}

fn nominate(pod: &mut Arc<Value>, node: Option<&str>) {
    if raw::nominated_node(pod) != node {
        raw::set(Arc::make_mut(pod), "status.nominatedNodeName", node);
    }
}

/// The checker does not know the request rules. It is given their result, and checks what is done with that.
fn with_request_rules(object: &Arc<Value>, decoder: &Decoder) -> Arc<Value> {
    let mut pod = object.clone();
    match decoder.charges.charged(object) {
        Ok(Some(charged)) => pod = Arc::new(charged),
        Ok(None) => {}
        Err(why) => raw::set_entry(Arc::make_mut(&mut pod), "metadata.annotations", REFUSED, why),
    }
    let allowances = decoder.charges.daemon_set_allowances(raw::text(&object["spec"]["schedulerName"]));
    if !allowances.is_empty() {
        let entries = allowances.iter().map(|it| {
            (it.accelerator.as_str(), json!({"cpu": format!("{}m", it.cpu), "memory": it.memory.to_string()}))
        });
        let allowances = Value::from_iter(entries);
        raw::set_entry(Arc::make_mut(&mut pod), "metadata.annotations", ALLOWANCES, allowances);
    }
    pod
}
