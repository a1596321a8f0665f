use crate::{Case, pod};

const LOCAL_SSD: &str = "gke-ephemeral-storage-local-ssd";

#[test]
fn each_class_has_its_own_minimum_and_ratio() {
    let tiny = || pod(&["cpu: 1m, memory: 1Mi"]);
    tiny().class("Balanced").requests("250m 512Mi 1Gi");
    tiny().class("Scale-Out").requests("250m 1Gi 1Gi");
    pod(&["cpu: 1, memory: 16Gi"]).class("Balanced").requests("2 16Gi 1Gi");
    pod(&["cpu: 251m, memory: 1Gi"]).class("Scale-Out").requests("251m 1029Mi 1Gi");
    pod(&[""]).class("Performance").requests("1m 1Mi 10Mi");
    pod(&["cpu: 10m, memory: 99Gi"]).class("Performance").without_bursting().requests("10m 99Gi 10Mi");
}

#[test]
fn hardware_with_no_figures_is_neither_sized_nor_refused() {
    let huge = || pod(&["cpu: 999"]);
    huge().class("cheap-gpus").limits("nvidia.com/gpu: 1").is_not_judged("'cheap-gpus'");
    huge().select("machine-family", "x9").is_not_judged("'x9'");
    huge().gpus("nvidia-x", 1).is_not_judged("'nvidia-x'");
    huge().gpus("nvidia-h100-80gb", 2).is_not_judged("2 of nvidia-h100-80gb");
    huge().limits("google.com/tpu: 4").is_not_judged("TPUs");
}

#[test]
fn required_node_affinity_selects_a_class() {
    let affinity = "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: \
                    [{matchExpressions: [{key: cloud.google.com/compute-class, operator: In, values: [Scale-Out]}]}]}}}";
    pod(&["cpu: 1"]).spec(affinity).requests("1 4Gi 1Gi");
    pod(&["cpu: 1"]).spec(&affinity.replace(": In", ": NotIn")).requests("1 1Gi 1Gi");
}

#[test]
fn maximums_follow_the_hardware() {
    let huge = |class| pod(&["cpu: 999, memory: 9Ti"]).class(class);
    let platform =
        |class, name| huge(class).select(&format!("supported-cpu-platform.cloud.google.com/{name}"), "true");
    let c3 = || huge("Performance").select("machine-family", "c3");
    for (case, cpu, memory) in [
        (huge("Balanced"), "'222'", "'851Gi'"),
        (platform("Balanced", "Intel_Ice_Lake"), "'126'", "'823Gi'"),
        (platform("Balanced", "Intel_Cascade_Lake"), "'80'", "'823Gi'"),
        (huge("Scale-Out"), "'54'", "'216Gi'"),
        (huge("Scale-Out").select("kubernetes.io/arch", "arm64"), "'43'", "'172Gi'"),
        (huge("Performance"), "'286'", "'2140Gi'"),
        (c3(), "'174'", "'1345Gi'"),
        (c3().select(LOCAL_SSD, "true"), "'174'", "'670Gi'"),
    ] {
        case.is_refused(cpu);
        case.is_refused(memory);
    }
    platform("Scale-Out", "AMD_Milan").is_refused("does not offer");
    pod(&["cpu: 64, memory: 1Gi"]).select("machine-family", "c3").requests("64 1Gi 10Mi");
}

#[test]
fn each_gpu_type_has_its_own_figures() {
    for (gpu, count, bare, most_cpu) in [
        ("nvidia-h200-141gb", 8, "- - 1Gi", 224),
        ("nvidia-h100-80gb", 8, "1m 1Mi 1Gi", 206),
        ("nvidia-a100-80gb", 4, "9 - 1Gi", 46),
        ("nvidia-tesla-a100", 1, "9 60Gi 1Gi", 11),
        ("nvidia-tesla-a100", 16, "9 60Gi 1Gi", 94),
        ("nvidia-l4", 1, "2 7Gi 1Gi", 31),
        ("nvidia-l4", 2, "2 7Gi 1Gi", 23),
        ("nvidia-tesla-t4", 4, "500m 2Gi 1Gi", 94),
    ] {
        pod(&[""]).gpus(gpu, count).requests(bare);
        assert!(pod(&[&format!("cpu: {most_cpu}")]).gpus(gpu, count).adjust().is_ok());
        pod(&[&format!("cpu: {most_cpu}.001")])
            .gpus(gpu, count)
            .is_refused(&format!("maximum of '{most_cpu}'"));
    }
    let t4 =
        pod(&["cpu: 1, memory: 10Gi"]).gpus("nvidia-tesla-t4", 1).class("Accelerator").without_bursting();
    t4.requests("1600m 10Gi 1Gi").is_limited_to("- - 1Gi");
}

#[test]
fn gpus_need_a_known_type_and_an_allowed_count() {
    let l4 = |count| pod(&[""]).gpus("nvidia-l4", count);
    l4(3).is_refused("counts allowed for nvidia-l4 are 1, 2, 4, 8");
    assert!(pod(&["", "nvidia.com/gpu: 1"]).gpus("nvidia-l4", 3).adjust().is_ok());
    l4(0).is_refused("no nvidia.com/gpu limit");
    assert!(l4(2).select("gke-accelerator-count", "4").adjust().is_ok());
    l4(2).select("gke-accelerator-count", "1").is_refused("at least its 2 GPUs");
    l4(1).spec("initContainers: [{resources: {limits: {nvidia.com/gpu: 1}}}]").is_refused("init container");
    pod(&[""]).limits("nvidia.com/gpu: 1").is_refused("selects no GPU type");
    pod(&[""]).gpus("nvidia-h100-80gb", 8).select(LOCAL_SSD, "true").is_refused("Local SSD");
    pod(&[""]).spec("tolerations: [{key: nvidia.com/gpu, operator: Exists}]").is_refused("asks for no GPU");
}

#[test]
fn a_daemon_set_must_fit_the_allowance_of_the_gpu_nodes_it_selects() {
    let on = |gpu, requests| pod(&[requests]).daemon_set().select("gke-accelerator", gpu);
    on("nvidia-l4", "cpu: 2, memory: 14Gi").requests("2 14Gi 100Mi");
    on("nvidia-l4", "cpu: 2001m").is_refused("'2' for all DaemonSets on an nvidia-l4 node");
    on("nvidia-tesla-a100", "memory: 15Gi").is_refused("'14Gi'");
    on("nvidia-tesla-t4", "cpu: 3").requests("3 100Mi 100Mi");
}

#[test]
fn pods_tolerate_the_nodes_that_they_select() {
    let added = |case: Case| {
        let changes = case.adjust().unwrap().changes.into_iter().filter(|change| change.container.is_none());
        changes.map(|change| change.after).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(added(pod(&[""])), "kubernetes.io/arch=amd64");
    assert_eq!(added(pod(&[""]).gpus("nvidia-l4", 1)), "nvidia.com/gpu");
    assert_eq!(added(pod(&[""]).spec("tolerations: [{operator: Exists}]")), "");
    let spot = pod(&[""]).class("Balanced").select("gke-spot", "true");
    assert_eq!(added(spot), "cloud.google.com/compute-class=Balanced cloud.google.com/gke-spot=true 25");
}
