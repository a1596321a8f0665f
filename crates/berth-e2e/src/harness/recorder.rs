//! Records each version of every object that a bind depends on, for the auditor.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{StreamExt, stream::BoxStream};
use kube::{
    core::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::watcher::{Event, watcher},
};
use serde_json::json;
use tokio::task::JoinSet;

use super::{
    api::{Api, RUNTIME},
    objects::Object,
    wait::{eventually, wait_for},
};

const KINDS: &[(&str, &[&str])] = &[
    ("v1", &["Pod", "Node", "Namespace", "PersistentVolume", "PersistentVolumeClaim"]),
    (
        "storage.k8s.io/v1",
        &["StorageClass", "CSINode", "CSIDriver", "CSIStorageCapacity", "VolumeAttachment"],
    ),
    ("resource.k8s.io/v1", &["DeviceClass", "ResourceClaim", "ResourceSlice"]),
];

pub struct Change {
    pub object: Object,
    pub deleted: bool,
    /// The `resourceVersion`. All kinds are in one etcd, so versions of different kinds can be compared.
    pub version: u64,
}

pub struct Recorder {
    api: Api,
    /// Each kind, with the path that lists it. Pods come first.
    tracks: Vec<(String, Arc<Mutex<Track>>)>,
    _watches: JoinSet<()>,
}

#[derive(Default)]
struct Track {
    /// The objects that exist, by UID.
    current: HashMap<String, Object>,
    relisted: HashSet<String>,
    /// The latest version that a watch, as opposed to a list, has shown.
    watched_to: u64,
    listed: bool,
    changes: Vec<Change>,
}

impl Recorder {
    pub fn start(api: &Api) -> Self {
        let (mut tracks, mut watches) = (Vec::new(), JoinSet::new());
        for (api_version, kind) in
            KINDS.iter().flat_map(|(api, kinds)| kinds.iter().map(move |kind| (api, kind)))
        {
            let path = Object::new(api_version, kind, "").collection();
            if api.text(&path).0 == 404 {
                continue;
            }
            let track = Arc::<Mutex<Track>>::default();
            tracks.push((path, track.clone()));
            let record = watch(api, api_version, kind).for_each(move |event| {
                track.lock().unwrap().record(event);
                async {}
            });
            watches.spawn_on(record, RUNTIME.handle());
        }
        eventually("every kind is watched", || tracks.iter().all(|(_, track)| track.lock().unwrap().listed));
        Self { api: api.clone(), tracks, _watches: watches }
    }

    /// Everything that has happened since the last call, in the order in which it was stored.
    pub fn take_changes(&self) -> Vec<Change> {
        let caught_up_to = self.tracks.iter().map(|(path, track)| {
            wait_for(&format!("the watch of {path} catches up"), || {
                let list = self.api.get(path);
                track.lock().unwrap().has_seen(&list).then(|| list.version())
            })
        });
        let end = caught_up_to.min().unwrap();
        let mut changes = Vec::new();
        for (_, track) in &self.tracks {
            changes.extend(track.lock().unwrap().changes.extract_if(.., |change| change.version <= end));
        }
        changes.sort_by_key(|change| change.version);
        changes
    }
}

impl Track {
    fn record(&mut self, event: Event<Object>) {
        if let Event::Apply(object) | Event::Delete(object) = &event {
            self.watched_to = object.version();
        }
        match event {
            Event::Init => self.relisted.clear(),
            Event::InitApply(object) | Event::Apply(object) => {
                self.relisted.insert(object.uid().to_owned());
                let (before, version) =
                    (self.current.insert(object.uid().to_owned(), object.clone()), object.version());
                if before.is_none_or(|before| before.version() != version) {
                    self.changes.push(Change { object, deleted: false, version });
                }
            }
            Event::Delete(object) => {
                self.current.remove(object.uid());
                self.changes.push(Change { version: object.version(), object, deleted: true });
            }
            // A list does not say when an object was deleted. Assuming the earliest possible time reports no
            // false violation.
            Event::InitDone => {
                for (_, object) in self.current.extract_if(|uid, _| !self.relisted.contains(uid)) {
                    let version = self.watched_to.max(object.version());
                    self.changes.push(Change { object, deleted: true, version });
                }
                self.listed = true;
            }
        }
    }

    fn has_seen(&self, list: &Object) -> bool {
        list.items("/items").count() == self.current.len()
            && list.items("/items").map(|item| &item["metadata"]).all(|listed| {
                let seen = listed["uid"].as_str().and_then(|uid| self.current.get(uid));
                seen.is_some_and(|seen| seen["metadata"]["resourceVersion"] == listed["resourceVersion"])
            })
    }
}

/// Lists and watches a kind, through restarts of the API server.
pub fn watch(api: &Api, api_version: &'static str, kind: &'static str) -> BoxStream<'static, Event<Object>> {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
    let objects = kube::Api::<DynamicObject>::all_with(api.client.clone(), &resource);
    // The items of a list do not name their kind.
    let typed = move |mut object: DynamicObject| {
        object.metadata.managed_fields = None;
        Object(json!(object)).with("apiVersion", json!(api_version)).with("kind", json!(kind))
    };
    let convert = move |event| async move {
        let Ok(event) = event else {
            tokio::time::sleep(Duration::from_millis(250)).await;
            return None;
        };
        Some(match event {
            Event::Init => Event::Init,
            Event::InitApply(object) => Event::InitApply(typed(object)),
            Event::InitDone => Event::InitDone,
            Event::Apply(object) => Event::Apply(typed(object)),
            Event::Delete(object) => Event::Delete(typed(object)),
        })
    };
    watcher(objects, Default::default()).filter_map(convert).boxed()
}
