//! Which known word a written one was meant to be.

const NVIDIA_GPU: &str = "nvidia.com/gpu";

/// The closest word, if it is within a slip or two. Case, `-` and `_` count for nothing.
pub fn nearest<'a>(written: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let written = fold(written);
    let scored = known.filter_map(|word| {
        let (folded, slips) = (fold(word), if word.len() < 8 { 1 } else { 2 });
        // As in `priorityClass` for `priorityClassName`.
        if word.ends_with("ClassName") && folded.strip_suffix("name") == Some(&written) {
            return Some((0, word));
        }
        let distance = (written.len().abs_diff(folded.len()) <= slips)
            .then(|| strsim::osa_distance(&written, &folded))?;
        (distance <= slips).then_some((distance, word))
    });
    scored.min().map(|(_, word)| word)
}

fn fold(word: &str) -> String {
    word.replace(['-', '_'], "").to_lowercase()
}

/// The resource that a name was meant to be. Any vendor may coin a name with a domain, and such names
/// as `nvidia.com/vgpu` are real, so those get less benefit of the doubt.
pub fn resource<'a>(written: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let folded = fold(written);
    let (domain, name) = folded.split_once('/').unwrap_or(("", &folded));
    let is_nvidias = matches!(domain, "" | "nvidia") || nearest(domain, ["nvidia.com"].into_iter()).is_some();
    match name {
        "gpu" | "gpus" if is_nvidias => Some(NVIDIA_GPU),
        _ if !domain.is_empty() => None,
        "mem" | "ram" => Some("memory"),
        "storage" | "disk" => Some("ephemeral-storage"),
        _ => nearest(written, known),
    }
}
