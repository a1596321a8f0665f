//! A gang's life: which members count, when it is given up, and what its members' priorities mean.

use serde_json::{Value, json};

use crate::{build::*, relations::*, scenario::Scenario};

/// Each fills a node.
fn member(name: &str, min: usize) -> Value {
    pod(name, "cpu=4").member("g", min)
}

fn nodes(names: &str) -> Scenario {
    Scenario::new(names.split(' ').map(|name| node(name, "cpu=4")))
}

/// A gang of three, which has run for ten seconds on nodes a, b and c.
fn running(member: impl Fn(&str) -> Value) -> Scenario {
    let mut cluster = nodes("a b c");
    cluster.stage(["g0", "g1", "g2"].map(member)).wait(0).wait(10).expect("g0=a g1=b g2=c");
    cluster
}

fn phase(phase: &str) -> impl Fn(Value) -> Value {
    move |pod| pod.with("status.phase", phase)
}

fn in_group(name: &str) -> Value {
    pod(name, "cpu=4").annotated("scheduling.k8s.io/group-name=g")
}

fn group(min: usize) -> Value {
    object(
        "PodGroup",
        "g",
        json!({"apiVersion": "scheduling.volcano.sh/v1beta1", "spec": {"minMember": min}}),
    )
}

#[test]
fn the_finished_pods_of_an_earlier_run_do_not_count() {
    for of_run in [|pod: Value, job: &str| pod.of_job(job), |pod, _: &str| pod] {
        let mut cluster = running(|name| of_run(member(name, 3), "monday"));
        for name in ["g0", "g1", "g2"] {
            cluster.edit(name, phase("Succeeded"));
        }
        cluster
            .add(pod("x", "cpu=4").on("a"))
            .stage(["h0", "h1", "h2"].map(|name| of_run(member(name, 3), "tuesday")));
        cluster.wait(0).expect("h0=waits h1=waits h2=waits").restart().expect("h0=waits");
    }
}

#[test]
fn the_last_pods_of_a_job_start_though_they_are_fewer_than_its_minimum() {
    let done = |name| member(name, 2).of_job("j").on("a").with("status.phase", "Succeeded");
    nodes("a").add(done("g0")).add(done("g1")).restart().add(member("g2", 2).of_job("j")).expect("g2=a");
}

#[test]
fn a_member_that_has_finished_counts_after_a_restart_and_once_it_is_deleted() {
    let replace =
        |cluster: &mut Scenario| _ = cluster.edit("g1", phase("Failed")).add(member("h1", 3)).expect("h1=a");
    replace(running(|name| member(name, 3)).edit("g0", phase("Succeeded")).restart());

    let mut cluster = running(|name| member(name, 3));
    cluster.edit("g0", phase("Succeeded")).0.store.remove("Pod", "default/g0");
    replace(&mut cluster);
    cluster.wait(600).expect("h1=a g2=c");
}

#[test]
fn a_bare_pod_replaces_one_that_has_just_failed_though_no_member_runs() {
    let ended = || {
        let mut cluster = nodes("a");
        cluster.stage(
            [("g0", "Succeeded"), ("g1", "Failed")].map(|(name, end)| phase(end)(member(name, 2).on("a"))),
        );
        cluster
    };
    ended().add(member("h1", 2)).expect("h1=a");
    ended().wait(3600).add(member("h1", 2)).expect("h1=waits");
    ended().stage(["h0", "h1"].map(|name| member(name, 2))).wait(0).expect("h0=waits h1=waits");
}

#[test]
fn a_member_that_exits_with_zero_when_told_to_go_has_not_finished() {
    let mut cluster = running(|name| member(name, 2).of_job("j"));
    cluster
        .add(pod("p", "cpu=4").priority(5))
        .expect("g0=leaving")
        .edit("g0", phase("Succeeded"))
        .expect("p=a");
    cluster.add(pod("q", "cpu=4").priority(5)).expect("g1=leaving g2=leaving");
}

#[test]
fn a_gang_that_loses_a_member_for_good_is_given_up_after_the_timeout() {
    let losses: [fn(&mut Scenario); 4] = [
        |cluster| _ = cluster.edit("g0", phase("Failed")),
        |cluster| _ = cluster.edit("g0", phase("Failed")).restart(),
        |cluster| _ = cluster.hang("g0").delete("g0"),
        |cluster| cluster.0.store.remove("Pod", "default/g0"),
    ];
    for lose in losses {
        let mut cluster = running(|name| member(name, 3));
        lose(&mut cluster);
        cluster.wait(299).expect("g1=b g2=c").wait(1).expect("g1=leaving g2=leaving");
    }
}

#[test]
fn a_gang_that_gets_its_member_back_has_a_new_timeout() {
    let mut cluster = running(|name| member(name, 3));
    cluster.edit("g0", phase("Failed")).wait(200).add(member("h0", 3)).wait(90);
    cluster.edit("g1", phase("Failed")).wait(299).expect("h0=a g2=c");
}

#[test]
fn a_short_gang_stays_for_as_long_as_a_budget_protects_it() {
    let mut cluster = running(|name| member(name, 3).label("app", "g"));
    cluster.add(budget("g", "app=g").with("spec.minAvailable", 1)).edit("g0", phase("Failed"));
    cluster.wait(3600).expect("g1=b g2=c").0.store.remove("PodDisruptionBudget", "default/g");
    cluster.wait(60).expect("g1=leaving g2=leaving");
}

#[test]
fn a_gang_whose_minimum_is_raised_keeps_running() {
    let mut cluster = nodes("a b");
    cluster.stage([group(2), in_group("g0"), in_group("g1")]).wait(0).wait(10);
    cluster.add(group(3)).add(in_group("g2")).wait(3600).restart().wait(3600).expect("g0=a g1=b g2=waits");
}

#[test]
fn a_spare_member_that_has_always_waited_is_no_sign_of_a_broken_start() {
    let mut cluster = nodes("a b");
    cluster.stage([group(2), in_group("g0"), in_group("g1"), in_group("g2")]).wait(0);
    cluster.add(group(3).with("metadata.generation", 2)).wait(3600).restart().wait(3600).expect("g0=a g1=b");
}

#[test]
fn a_member_that_is_stuck_on_a_dead_node_does_not_tie_its_gang_to_that_rack() {
    let racked = |name: &str, rack| node(name, "cpu=4").labels(&format!("rack={rack}"));
    let together = |name| member(name, 2).label("app", "g").near(term("rack", "app=g"));
    let mut cluster = Scenario::new([racked("a", 0), racked("b", 0), racked("c", 1), racked("d", 1)]);
    cluster.stage(["g0", "g1"].map(together)).wait(0).expect("g0=a g1=b").hang("g0").delete("g0");
    cluster
        .add(together("h0"))
        .wait(300)
        .expect("h0=waits g1=leaving")
        .add(together("h1"))
        .expect("h0=c h1=d");
}

#[test]
fn spare_members_neither_lower_the_priority_of_the_minimum_nor_borrow_it() {
    let gang = |urgent: Value| [urgent, member("g1", 2).priority(100), member("g2", 2).priority(1)];
    let full = || {
        let mut cluster = nodes("a b");
        cluster.add(pod("x", "cpu=4").on("a").priority(50)).add(pod("y", "cpu=4").on("b").priority(50));
        cluster
    };
    full().stage(gang(member("g0", 2).priority(100))).wait(30).expect("g0=a g1=b g2=waits");
    full().stage(gang(member("g0", 2).priority(100).selects("zone=none"))).wait(30).expect("x=a y=b");
}

#[test]
fn a_spare_member_never_evicts_its_own_gang() {
    running(|name| member(name, 2)).add(member("g3", 2).priority(5)).expect("g0=a g1=b g2=c g3=waits");
}

#[test]
fn an_urgent_member_does_not_shield_the_fillers_of_its_gang() {
    let mut cluster = running(|name| member(name, 3).priority(if name == "g0" { 1000 } else { -10 }));
    cluster.add(pod("p", "cpu=4").priority(1000)).expect("g0=a g1=leaving g2=c").wait(30).expect("p=b");
}

#[test]
fn a_pod_group_that_is_disrupted_as_one_has_no_spare_members() {
    let spec = json!({"schedulingPolicy": {"gang": {"minCount": 1}}, "disruptionMode": {"all": {}}});
    let group = object("PodGroup", "g", json!({"apiVersion": "scheduling.k8s.io/v1beta1", "spec": spec}));
    let members = ["g0", "g1"].map(|name| pod(name, "cpu=4").with("spec.schedulingGroup.podGroupName", "g"));
    let mut cluster = nodes("a b");
    cluster
        .add(group)
        .stage(members)
        .wait(0)
        .add(pod("p", "cpu=4").priority(5))
        .expect("g0=leaving g1=leaving");
}
