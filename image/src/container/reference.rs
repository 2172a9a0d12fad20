//! An image's name, as `docker pull` takes it.

use std::fmt;
use std::str::FromStr;

use strongroom_protocol::Digest;

/// The registry of a name that has none.
pub(super) const DOCKER_HUB: &str = "docker.io";
const MAX_NAME_BYTES: usize = 255;
const MAX_TAG_BYTES: usize = 128;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    written: String,
    /// A host, perhaps with a port.
    pub(super) registry: String,
    pub(super) repository: String,
    pub(super) tag: String,
    /// Where there is one, the tag only informs the reader.
    pub(super) digest: Option<Digest>,
}

impl FromStr for Reference {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, digest) = match text.split_once('@') {
            Some((name, digest)) => {
                (name, Some(sha256(digest).ok_or("after `@` stand `sha256:` and 64 lower-case hexadecimal digits")?))
            }
            None => (text, None),
        };
        let (name, tag) = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((name, "latest"));
        let is_host = |first: &str| first.contains(['.', ':']) || first == "localhost";
        let (registry, path) = name.split_once('/').filter(|(first, _)| is_host(first)).unwrap_or((DOCKER_HUB, name));
        if name.len() > MAX_NAME_BYTES || !is_registry(registry) || !path.split('/').all(is_component) || !is_tag(tag) {
            return Err("expected an image's name in lower case, such as \"mcp/time\" or \
                        \"registry.example/team/server:1.2\"; a saved image is root = { oci = \"FILE\" }");
        }
        let registry = canonical(registry);
        let is_official = registry == DOCKER_HUB && !path.contains('/');
        let repository = if is_official { format!("library/{path}") } else { path.into() };
        Ok(Self { written: text.into(), registry, repository, tag: tag.into(), digest })
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}

/// A digest as registries write it.
pub(super) fn sha256(text: &str) -> Option<Digest> {
    text.strip_prefix("sha256:").filter(|hex| !hex.contains(char::is_uppercase))?.parse().ok()
}

/// Docker Hub goes by several names.
pub(super) fn canonical(registry: &str) -> String {
    let registry = registry.to_ascii_lowercase();
    let is_hub = registry.strip_suffix(DOCKER_HUB).is_some_and(|label| matches!(label, "index." | "registry-1."));
    if is_hub { DOCKER_HUB.into() } else { registry }
}

fn is_registry(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-:[]".contains(&byte))
        && !text.ends_with(':')
        && url::Url::parse(&format!("https://{text}")).is_ok()
}

fn is_component(text: &str) -> bool {
    let is_plain = |character: char| character.is_ascii_lowercase() || character.is_ascii_digit();
    text.starts_with(is_plain) && text.ends_with(is_plain) && text.chars().all(|c| is_plain(c) || "._-".contains(c))
}

fn is_tag(text: &str) -> bool {
    let is_word = |character: char| character.is_ascii_alphanumeric() || character == '_';
    text.len() <= MAX_TAG_BYTES && text.starts_with(is_word) && text.chars().all(|c| is_word(c) || ".-".contains(c))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::Reference;

    #[test]
    fn short_names_are_docker_hubs() {
        for (text, expected) in [
            ("redis", "docker.io library/redis latest"),
            ("redis:7.2", "docker.io library/redis 7.2"),
            ("index.docker.io/redis", "docker.io library/redis latest"),
            ("mcp/time", "docker.io mcp/time latest"),
            ("localhost/a", "localhost a latest"),
            ("[::1]:5000/a/b_c:V1", "[::1]:5000 a/b_c V1"),
        ] {
            let Reference { registry, repository, tag, .. } = text.parse().unwrap();
            assert_eq!(format!("{registry} {repository} {tag}"), expected);
        }
        for text in ["", "Redis", "a/../b", "https://r.test/a", "u:p@r.test/a", "a:", "a@sha256:0", "r.test/a?b"] {
            assert!(text.parse::<Reference>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn a_name_stays_in_its_part_of_an_address(text in "[a-c0-9]{1,3}([./:@?#%_-]{1,2}[a-c0-9]{1,3}){0,4}") {
            if let Ok(Reference { registry, repository, tag, .. }) = text.parse() {
                let path = format!("/v2/{repository}/manifests/{tag}");
                let address = url::Url::parse(&format!("https://{registry}{path}")).unwrap();
                prop_assert_eq!((address.path(), address.username()), (path.as_str(), ""));
            }
        }
    }
}
