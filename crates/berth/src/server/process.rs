//! The `process_*` metrics that Prometheus client libraries export, read from Linux's `/proc`.

use std::fs;

/// The unit of the times in `/proc`, which is `USER_HZ`.
const TICKS_PER_SECOND: u64 = 100;

/// Renders them in the text format. A metric that cannot be read, as on another system, is left out.
pub fn metrics() -> String {
    let [stat, status, limits, system] = ["self/stat", "self/status", "self/limits", "stat"]
        .map(|file| fs::read_to_string(format!("/proc/{file}")).unwrap_or_default());
    // Fields are numbered as in proc_pid_stat(5). The second is the command in brackets, and may hold spaces.
    let ticks = |field: usize| stat.rsplit_once(") ")?.1.split(' ').nth(field - 3)?.parse::<u64>().ok();
    let cpu = ticks(14).zip(ticks(15)).map(|(user, kernel)| (user + kernel) / TICKS_PER_SECOND);
    let start =
        number_after(&system, "btime").zip(ticks(22)).map(|(boot, age)| boot + age / TICKS_PER_SECOND);
    let bytes = |label| number_after(&status, label).map(|kibibytes| kibibytes << 10);
    let open_fds = fs::read_dir("/proc/self/fd").ok().map(|entries| entries.count() as u64);
    let metrics = [
        ("cpu_seconds_total", "counter", "User and system CPU time", cpu),
        ("max_fds", "gauge", "The limit on open file descriptors", number_after(&limits, "Max open files")),
        ("open_fds", "gauge", "Open file descriptors", open_fds),
        ("resident_memory_bytes", "gauge", "Resident memory", bytes("VmRSS:")),
        ("start_time_seconds", "gauge", "When the process started, in Unix time", start),
        ("threads", "gauge", "Operating system threads", number_after(&status, "Threads:")),
        ("virtual_memory_bytes", "gauge", "Virtual memory", bytes("VmSize:")),
    ];
    let render = |(name, kind, help, value): (_, _, _, Option<u64>)| {
        let name = format!("process_{name}");
        Some(format!("# HELP {name} {help}.\n# TYPE {name} {kind}\n{name} {}\n", value?))
    };
    metrics.into_iter().filter_map(render).collect()
}

fn number_after(text: &str, label: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn every_metric_is_read_in_its_own_unit() {
        let page = metrics();
        let value = |name| number_after(&page, &format!("process_{name} ")).unwrap();
        assert_eq!(page.lines().count(), 7 * 3, "{page}");
        assert!((1 << 20..value("virtual_memory_bytes")).contains(&value("resident_memory_bytes")));
        assert!((3..value("max_fds")).contains(&value("open_fds")));
        assert!(value("start_time_seconds") > 1_600_000_000 && value("threads") > 0);
    }
}
