//! Builds a gang's tree from its PodGroup, its workload and its leaders.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use super::{Group, GroupId, GroupTree, ROOT};
use crate::{
    model::{Key, Minimums, Pod, StartOrder, SubGroup, WorkloadRef},
    snapshot::{PodId, Snapshot},
};

/// Sub-groups are followed by recursion, and every pod is compared with every selector.
const MAX_DEPTH: usize = 16;
const MAX_SUB_GROUPS: usize = 4096;
const MAX_SELECTORS: usize = 64;

impl GroupTree {
    /// The gang of `member` as it is declared, or why that is unknown. It has no levels yet.
    pub fn declared(member: &Pod, snapshot: &Snapshot) -> Result<Self, String> {
        let gang = member.gang_key().unwrap_or_default();
        let (min, finished) = (snapshot.declared_minimum(member)?, snapshot.finished_members(&gang));
        let minimums = snapshot.pod_group_of(member).map(|group| group.minimums.clone()).unwrap_or_default();
        let mut tree =
            Self::flat(&gang, Minimums { members: min.saturating_sub(finished), ..minimums }, snapshot);
        let members = std::mem::take(&mut tree.groups[ROOT].pods);
        tree.add_sub_groups(&sub_groups(member, snapshot)?, &members, snapshot)
            .map_err(|problem| format!("the sub-groups of gang {gang} {problem}"))?;
        for &id in members.iter().filter(|&&id| snapshot.pod(id).pod.gang.iter().any(|it| it.is_leader)) {
            let leader =
                Group { parent: tree.group_of(id), minimums: Minimums::of_members(1), ..Group::default() };
            let leader = tree.add(leader);
            tree.group_of.insert(id, leader);
        }
        tree.link(&members);
        // Where every pod has to start anyway, one that names no role may be taken for any.
        let without_role = members
            .iter()
            .filter(|&&id| {
                members.len() <= min && snapshot.pod(id).pod.gang.iter().all(|it| it.role.is_none())
            })
            .count();
        tree.excuse_absent(finished + without_role, snapshot.start_order(member));
        Ok(tree)
    }

    /// The gang as one group, with its members in the order of their ranks.
    pub fn flat(gang: &Key, minimums: Minimums, snapshot: &Snapshot) -> Self {
        let pod = |id: &PodId| &snapshot.pod(*id).pod;
        let mut pods: Vec<_> = snapshot.gang_members(gang).filter(|id| pod(id).deletion.is_none()).collect();
        // KubeRay puts a RayJob's submitter in the cluster's PodGroup, and leaves it out of the minimum.
        if pods.iter().any(|id| pod(id).is_controlled_by("RayCluster")) {
            pods.retain(|id| !pod(id).is_controlled_by(WorkloadRef::JOB));
        }
        // Without an index, `worker-2` still comes before `worker-10`.
        pods.sort_by_key(|id| {
            (pod(id).gang.as_ref().map(|it| it.index), pod(id).key.name.len(), &pod(id).key.name)
        });
        let group_of = pods.iter().map(|&id| (id, ROOT)).collect();
        Self { groups: vec![Group { pods, minimums, ..Group::default() }], group_of }
    }

    fn add_sub_groups(
        &mut self,
        declared: &[SubGroup],
        members: &[PodId],
        snapshot: &Snapshot,
    ) -> Result<(), String> {
        let selecting: Vec<_> = declared.iter().filter(|it| it.selector.is_some()).collect();
        if declared.len() > MAX_SUB_GROUPS || selecting.len() > MAX_SELECTORS {
            return Err(format!(
                "are more than {MAX_SUB_GROUPS}, or have more than {MAX_SELECTORS} selectors"
            ));
        }
        let mut named = FxHashMap::<&str, (GroupId, &SubGroup)>::default();
        for sub_group @ SubGroup { name, minimums, is_optional, .. } in declared {
            let unknown = || format!("give {name} a parent that is missing, or is in a cycle");
            let parent = sub_group.parent.as_ref().map(|it| named.get(it.as_str()).ok_or_else(unknown));
            let parent = Some(parent.transpose()?.map_or(ROOT, |&(id, _)| id));
            if self.upwards(parent).count() > MAX_DEPTH {
                return Err(format!("are nested more than {MAX_DEPTH} deep"));
            }
            let (minimums, is_optional) = (minimums.clone(), *is_optional);
            let id =
                self.add(Group { name: name.clone(), parent, minimums, is_optional, ..Group::default() });
            named.insert(name, (id, sub_group));
        }
        let mut replicas = FxHashMap::default();
        for &id in members {
            let pod = &snapshot.pod(id).pod;
            let selected = selecting.iter().find(|it| it.selector.iter().any(|it| it.matches(&pod.labels)));
            let name = selected.map(|it| &it.name).or(pod.gang.as_ref().and_then(|gang| gang.role.as_ref()));
            let Some(&(mut group, sub_group)) = name.and_then(|name| named.get(name.as_str())) else {
                continue;
            };
            if let Some((keys, minimums)) = &sub_group.split_by
                && let Some(values) = keys.iter().map(|key| pod.labels.get(key)).collect::<Option<Vec<_>>>()
            {
                let (name, parent, minimums) = (sub_group.name.clone(), Some(group), minimums.clone());
                let replica = Group { name, parent, minimums, is_optional: true, ..Group::default() };
                group = *replicas.entry((group, values)).or_insert_with(|| self.add(replica));
            }
            self.group_of.insert(id, group);
        }
        Ok(())
    }

    /// Lowers the minimums of the groups that lack pods because those have finished, or come later. It is not recorded
    /// which group a finished member was in, so each of the `stand_ins` counts for any one.
    fn excuse_absent(&mut self, stand_ins: usize, order: StartOrder) {
        // A group's parent comes before it, and has counted the same finished members.
        let mut credit = vec![0; self.groups.len()];
        credit[ROOT] = stand_ins;
        for id in 1..self.groups.len() {
            let Group { parent, pods, minimums, is_optional, .. } = &mut self.groups[id];
            let (parent, absent) = (parent.unwrap_or(ROOT), minimums.members.saturating_sub(pods.len()));
            if order == StartOrder::ByRole && pods.is_empty() {
                *is_optional = true;
                continue;
            }
            credit[id] = absent.min(credit[parent]);
            credit[parent] -= credit[id];
            minimums.members -= credit[id];
        }
    }
}

/// The roles of a workload that starts them in order take the place of its PodGroup's.
fn sub_groups<'a>(member: &Pod, snapshot: &'a Snapshot) -> Result<Cow<'a, [SubGroup]>, String> {
    let workload = member.gang.as_ref().and_then(|gang| gang.workload.as_ref());
    if let Some(root) = workload.filter(|it| it.kind == WorkloadRef::COMPOSITE) {
        return snapshot
            .sub_groups_of_composite(&Key::new(member.key.namespace.clone(), root.name.clone()))
            .map(Cow::Owned);
    }
    let group = match snapshot.start_order(member) {
        StartOrder::ByRole => snapshot.workload_of(member).map(|workload| &workload.group),
        StartOrder::LeaderFirst if snapshot.declared_minimum(member) == Ok(1) => None,
        StartOrder::LeaderFirst | StartOrder::Together => snapshot.pod_group_of(member),
    };
    Ok(group.map_or(&[][..], |group| &group.sub_groups).into())
}
