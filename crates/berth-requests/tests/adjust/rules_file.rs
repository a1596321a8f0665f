//! The rules file.

use std::time::Duration;

use berth_requests::{BUILTIN, Rules};

#[test]
fn the_scheduler_gets_allowances_and_the_extended_duration() {
    let rules = Rules::parse(BUILTIN).unwrap();
    let expected = ["nvidia-a100-80gb", "nvidia-l4", "nvidia-tesla-a100"]
        .map(|gpu| (gpu, "2".parse().unwrap(), "14Gi".parse().unwrap()));
    let found: Vec<_> = rules.daemon_set_allowances().map(|(gpu, it)| (gpu, it.cpu.0, it.memory.0)).collect();
    assert_eq!(found, expected);
    assert_eq!(rules.extended_duration(), Duration::from_secs(7 * 86_400));
}

#[test]
fn a_byte_order_mark_and_crlf_are_read() {
    let rules = Rules::parse(&format!("\u{feff}{}", BUILTIN.replace('\n', "\r\n"))).unwrap();
    assert_eq!(format!("{rules:?}"), format!("{:?}", Rules::parse(BUILTIN).unwrap()));
}

#[test]
fn a_mistake_is_named() {
    for (from, to, expected) in [
        ("version: 1", "version: 2\nnew: 1", "reads version 1, not 2"),
        ("cpuStep: 250m", "cpuStop: 250m", "cpuStop"),
        ("{cpu: 30,", "{cpus: 30,", "cpus"),
        ("memory: 110Gi", "memory: 110GB", "110GB"),
        ("cpuStep: 250m", "cpuStep: 0", "above 0"),
        ("highest: 6.5", "highest: 0.5", "lowest <= highest"),
    ] {
        let error = Rules::parse(&BUILTIN.replacen(from, to, 1)).unwrap_err().to_string();
        assert!(error.contains(expected), "{to}: {error}");
    }
}
