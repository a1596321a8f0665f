//! What a pod's annotations say about evicting it for housekeeping, as a drain or a consolidation does.

use std::time::Duration;

pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
/// How long GKE Autopilot protects an extended-duration pod.
const EXTENDED_DURATION: Duration = Duration::from_secs(7 * 24 * 3600);

/// For how long after its start the pod asks to be left alone.
pub fn protection<'a>(annotation: impl Fn(&str) -> Option<&'a str>) -> Option<Duration> {
    let karpenter = [DO_NOT_DISRUPT, "karpenter.sh/do-not-evict"].map(|key| match annotation(key)? {
        "true" => Some(Duration::MAX),
        span => humantime::parse_duration(span).ok(),
    });
    let extended = annotation(SAFE_TO_EVICT) == Some("false");
    karpenter.into_iter().flatten().chain(extended.then_some(EXTENDED_DURATION)).max()
}

/// Whether an `emptyDir` volume has data that may matter. As for Cluster Autoscaler, one in memory has none, and a pod can
/// declare that its data does not.
pub fn has_data<'a>(volume: &str, medium: &str, annotation: impl Fn(&str) -> Option<&'a str>) -> bool {
    let listed = annotation("cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes");
    medium.is_empty()
        && annotation(SAFE_TO_EVICT) != Some("true")
        && !listed.is_some_and(|names| names.split(',').any(|name| name.trim() == volume))
}
