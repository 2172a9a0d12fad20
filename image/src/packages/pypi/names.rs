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
