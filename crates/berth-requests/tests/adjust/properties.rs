use berth_requests::Adjusted;
use rand::{Rng, SeedableRng, rngs::SmallRng, seq::IndexedRandom};
use serde_json::{Value, json};

use crate::{ANTI_AFFINITY, Case, PRIMARY, SAFE_TO_EVICT, SEPARATION, pod};

fn amounts(rng: &mut SmallRng) -> Value {
    let mut amounts = json!({});
    for (name, units) in [("cpu", ["m", "m"]), ("memory", ["Mi", "001k"]), ("ephemeral-storage", ["Ki", "M"])]
    {
        if rng.random() {
            let scale = 1 << rng.random_range(0..13);
            amounts[name] = format!("{}{}", rng.random_range(0..scale), units.choose(rng).unwrap()).into();
        }
    }
    amounts
}

fn random_case(seed: u64) -> Case {
    let rng = &mut SmallRng::seed_from_u64(seed);
    let mut case = pod(&[]);
    for (list, least) in [("containers", 1), ("initContainers", 0)] {
        let containers = (0..rng.random_range(least..4)).map(|n| {
            json!({
                "name": format!("{list}{n}"),
                "restartPolicy": rng.random_bool(0.3).then_some("Always"),
                "resources": {"requests": amounts(rng), "limits": amounts(rng)},
            })
        });
        case.template["spec"][list] = containers.collect();
    }
    case.bursting = rng.random();
    case = match rng.random_range(0..9) {
        0 => case.spec(SEPARATION),
        1 => case.spec(ANTI_AFFINITY),
        2 => case.annotate(SAFE_TO_EVICT, "false"),
        3 => case.annotate(PRIMARY, ["containers1", "initContainers0"].choose(rng).unwrap()),
        4 => case.select("kubernetes.io/arch", "arm64"),
        5 => case.select("gke-spot", "true"),
        _ => case,
    };
    match rng.random_range(0..6) {
        0..3 => case.class(["Balanced", "Scale-Out", "Performance"].choose(rng).unwrap()),
        3 => case.gpus(["nvidia-l4", "nvidia-tesla-t4", "nvidia-a100-80gb"].choose(rng).unwrap(), 2),
        4 => case.daemon_set(),
        _ => case,
    }
}

#[test]
fn applying_the_rules_twice_changes_nothing() {
    let mut admitted = 0;
    for seed in 0..4000 {
        let case = random_case(seed);
        let Ok(Adjusted { template, .. }) = case.adjust() else { continue };
        let again = Case { template: template.clone(), ..case }.adjust();
        assert_eq!(
            again,
            Ok(Adjusted { template, changes: vec![], warnings: vec![], record: None, not_judged: None }),
            "seed {seed}"
        );
        admitted += 1;
    }
    assert!(admitted > 3000, "only {admitted} cases were admitted");
}

fn pointers(value: &Value, at: String) -> Vec<String> {
    let children: Vec<_> = match value {
        Value::Object(fields) => fields.iter().map(|(key, child)| (key.replace('/', "~1"), child)).collect(),
        Value::Array(items) => items.iter().enumerate().map(|(n, child)| (n.to_string(), child)).collect(),
        _ => Vec::new(),
    };
    let below = children.into_iter().flat_map(|(step, child)| pointers(child, format!("{at}/{step}")));
    below.chain([at.clone()]).collect()
}

#[test]
fn any_value_anywhere_is_refused_or_adjusted_for_good() {
    let intruders = [json!(null), json!([]), json!([null]), json!({}), json!("1Pi"), json!(1e300), json!(-1)];
    for seed in 0..20 {
        let valid = random_case(seed);
        for pointer in pointers(&valid.template, String::new()) {
            for intruder in &intruders {
                let mut case = valid.clone();
                *case.template.pointer_mut(&pointer).unwrap() = intruder.clone();
                let Ok(Adjusted { template, .. }) = case.adjust() else { continue };
                let again = Case { template, ..case }.adjust().map(|again| again.changes);
                assert_eq!(again, Ok(vec![]), "seed {seed}: {intruder} at {pointer}");
            }
        }
    }
}
