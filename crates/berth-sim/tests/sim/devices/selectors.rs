//! CEL selectors, good and bad.

use super::*;

/// `A` and `C` stand for the driver's attributes and capacities.
fn select(expression: &str) -> Scenario {
    let expression = (expression.replace("A.", &format!("device.attributes['{DRIVER}'].")))
        .replace("C.", &format!("device.capacity['{DRIVER}']."));
    let mut cluster = cluster(&[("a", "t4 h100")]);
    cluster.ask("p", 0, [gpus(1).with("selectors", cel(&expression))]);
    cluster
}

#[test]
fn selectors_read_attributes_quantities_and_versions() {
    let expressions = [
        "A.index > 0",
        "A.model.upperAscii().startsWith('H') && A.model.matches('^h[0-9]+$')",
        "A.model in ['h100', 'h200'] && C.memory.compareTo(quantity('40Gi')) >= 0",
        "C.memory == quantity('81920Mi') && A.index == 1",
        "A.cuda.isGreaterThan(semver('12.0.0')) && A.cuda.major() + A.index == 13",
        "cel.bind(gpu, device.attributes['gpu.example.com'], gpu.model == 'h100' && gpu.index == 1)",
        "has(device.attributes['other.example.com'].model) || A.index == 1",
        "A.?missing.orValue(1) == A.index",
        "['a', 'h'].exists(prefix, A.model.startsWith(prefix))",
        "sets.contains([1, 2].map(n, n * n), [A.index])",
    ];
    for expression in expressions {
        select(expression).expect_devices("p", "r0=a/gpu1");
    }
    select("C.memory.isGreaterThan(quantity('80Gi'))").expect_message("p", "cannot allocate");
}

#[test]
fn a_bad_selector_makes_the_pod_wait_with_the_error() {
    let loops = "[0,1,2,3,4,5,6,7,8,9].all(x, ".repeat(10) + "true" + &")".repeat(10);
    let doubling = "cel.bind(s, 'abcdefgh', ".to_owned() + &"cel.bind(s, s+s+s+s, ".repeat(20) + "s == ''";
    let cases = [
        ("A.model ==".to_owned(), "CEL compile error"),
        ("A.missing == 1".into(), "missing"),
        ("A.model".into(), "not bool"),
        ("1 / A.index == 1".into(), "CEL runtime error"),
        ("Device{name: 1} == 1".into(), "not supported"),
        ("lists.range(9999999999).size() > 0".into(), "lists.range"),
        (format!("{loops} || true"), "cost limit"),
        (doubling + &")".repeat(21), "cost limit"),
        ("1+".repeat(5000) + "1 > 0", "nested"),
        ("(".repeat(5000) + &")".repeat(5000), "CEL compile error"),
        ("true || ".repeat(2000) + "true", "longer than"),
    ];
    for (expression, error) in cases {
        select(&expression).expect("p=waits").expect_message("p", error);
    }
}

#[test]
fn the_deepest_expression_allowed_is_evaluated() {
    select(&("1+".repeat(31) + "1 == 32")).expect("p=a");
}

#[test]
fn a_class_shields_a_selector_from_other_drivers_devices() {
    let mut cluster = cluster(&[("a", "t4")]);
    cluster.add(slice("a", "x").with("metadata.name", "0").with("spec.driver", "nic.example.com"));
    cluster.ask("p", 0, [model("t4")]).expect("p=a");
}
