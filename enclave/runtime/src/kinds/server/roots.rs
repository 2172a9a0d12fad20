//! The folders that a server is told to work in. A sandbox cannot see the client's, so its mounts take their place.

use std::fmt::Write;
use std::path::Path;

use serde_json::json;

pub(super) const NO_ROOTS: &str = r#"{"roots":[]}"#;

/// The answer to `roots/list`, as JSON text, or `None` if it is the client's to give.
pub(super) fn of_mounts<'a>(mounts: impl Iterator<Item = &'a String>, argv: &[String]) -> Option<String> {
    let mounts = Vec::from_iter(mounts);
    let is_mounted = |argument: &String| {
        let path = argument.split_once('=').map_or(argument.as_str(), |(_, value)| value);
        mounts.iter().any(|mount| Path::new(path).starts_with(mount))
    };
    // Roots would replace the folders that the owner has named, and could be wider.
    if argv.iter().skip(1).any(is_mounted) {
        return Some(NO_ROOTS.into());
    }
    let root = |mount: &&String| json!({ "uri": uri(mount), "name": mount.rsplit('/').next() });
    (!mounts.is_empty()).then(|| json!({ "roots": Vec::from_iter(mounts.iter().map(root)) }).to_string())
}

fn uri(path: &str) -> String {
    path.bytes().fold(String::from("file://"), |mut uri, byte| {
        let _ = match byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) {
            true => uri.write_char(byte.into()),
            false => write!(uri, "%{byte:02X}"),
        };
        uri
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mounts_are_the_roots_unless_an_argument_names_a_folder() {
        let mounts = ["/my data".to_owned()];
        let roots = |argument: &str| of_mounts(mounts.iter(), &["server".into(), argument.into()]).unwrap();
        assert_eq!(roots("/my database"), r#"{"roots":[{"name":"my data","uri":"file:///my%20data"}]}"#);
        assert_eq!([roots("/my data/part"), roots("--in=/my data")], [NO_ROOTS; 2]);
        assert_eq!(of_mounts([].iter(), &[]), None);
    }
}
