//! Suggests the known word that a misspelt one was meant to be.

const NVIDIA_GPU: &str = "nvidia.com/gpu";
const IGNORED: [char; 2] = ['-', '_'];

/// The closest word within one edit, or two for a long word. Case, `-` and `_` are ignored.
pub fn nearest<'a>(written: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let written = fold(written);
    let scored = known.filter_map(|word| {
        // People often write `priorityClass` for `priorityClassName`.
        if word.ends_with("ClassName") && fold(word).strip_suffix("name") == Some(&written) {
            return Some((0, word));
        }
        let (length, max_edits) =
            (word.len() - word.matches(IGNORED).count(), if word.len() < 8 { 1 } else { 2 });
        // Each edit adds one letter at most. That is quick to count, and rules most words out.
        let added = || {
            word.bytes().filter(|it| {
                it.is_ascii_alphanumeric() && !written.as_bytes().contains(&it.to_ascii_lowercase())
            })
        };
        let distance = (written.len().abs_diff(length) <= max_edits && added().count() <= max_edits)
            .then(|| strsim::osa_distance(&written, &fold(word)))?;
        (distance <= max_edits).then_some((distance, word))
    });
    scored.min().map(|(_, word)| word)
}

fn fold(word: &str) -> String {
    word.replace(IGNORED, "").to_lowercase()
}

/// The resource that a name was meant to be. Any vendor may define a name with a domain, and
/// `nvidia.com/vgpu` is a real one, so such names are corrected only to `nvidia.com/gpu`.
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
