//! The names of PyPI's packages.

/// A package's name as PyPI compares it.
pub(crate) fn normalised(name: &str) -> String {
    name.to_ascii_lowercase().replace(['_', '.'], "-")
}

pub(crate) fn name_in(requirement: &str) -> &str {
    requirement
        .split(|character: char| !character.is_ascii_alphanumeric() && !"-_.".contains(character))
        .next()
        .unwrap_or_default()
}

/// `name@1.2` and `name@latest`, which `uvx` takes, as pip's requirements.
pub(crate) fn without_at(text: &str) -> String {
    match text.split_once('@') {
        Some((name, "latest")) => name.into(),
        Some((name, version)) if version.starts_with(|first: char| first.is_ascii_digit()) => {
            format!("{name}=={version}")
        }
        _ => text.into(),
    }
}

/// A name, extras and versions. pip would build a path or an address, which runs its code outside any sandbox.
pub(crate) fn is_requirement(text: &str) -> bool {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "-_.[],=<>!~*+ ".contains(character);
    let is_file = [".whl", ".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz"].iter().any(|ending| text.ends_with(ending));
    text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.chars().all(is_plain)
        && !is_file
        && !text.contains(" -")
}
