//! The names of npm's packages.

/// `@scope/name@versions` as the name and the versions, which may be empty.
pub(crate) fn split(package: &str) -> (&str, &str) {
    match package.rfind('@') {
        Some(at @ 1..) => (&package[..at], &package[at + 1..]),
        _ => (package, ""),
    }
}

pub(crate) fn is_name(name: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
            && part.chars().all(|character| character.is_ascii_alphanumeric() || "-_.~".contains(character))
    };
    match name.strip_prefix('@') {
        Some(scoped) => scoped.split_once('/').is_some_and(|(scope, name)| is_part(scope) && is_part(name)),
        None => is_part(name),
    }
}

pub(crate) fn unscoped(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or(name)
}

/// A name, and perhaps versions or a tag.
pub(crate) fn is_npm_package(text: &str) -> bool {
    let (name, versions) = split(text);
    let is_range = |character: char| character.is_ascii_alphanumeric() || "-_.+^~<>=*| ".contains(character);
    is_name(name) && versions.chars().all(is_range) && !versions.starts_with('.')
}
