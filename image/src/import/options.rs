//! Where an import happens, and what the owner asks of it.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

#[derive(Default)]
pub struct Options {
    /// The deployment's.
    pub name: String,
    /// The manifest's folder, as an absolute path.
    pub folder: PathBuf,
    /// The shell's, from which a client would fill in `${NAME}`.
    pub variables: BTreeMap<String, String>,
    /// Whether services' usual writes go under `ask`.
    pub write: bool,
    /// An absolute path. With it, each credential that the configuration holds is read from a file there.
    pub secrets_folder: Option<PathBuf>,
}

impl Options {
    pub(super) fn home(&self) -> Option<PathBuf> {
        self.variables.get("HOME").map(PathBuf::from).filter(|home| home.is_absolute())
    }

    /// The absolute path, without `.` and `..`, that `text` means to a program in `folder`.
    pub(super) fn resolve(&self, folder: &Path, text: &str) -> PathBuf {
        let in_home = Path::new(text).strip_prefix("~").ok().zip(self.home());
        let mut resolved = PathBuf::new();
        for component in in_home.map_or_else(|| folder.join(text), |(rest, home)| home.join(rest)).components() {
            match component {
                Component::ParentDir => drop(resolved.pop()),
                Component::CurDir => {}
                other => resolved.push(other),
            }
        }
        resolved
    }

    /// As the manifest gives it: from its own folder if it lies there, so that a colleague's checkout works too.
    pub(super) fn written(&self, path: &Path) -> String {
        match path.strip_prefix(&self.folder) {
            Ok(inside) if inside.as_os_str().is_empty() => ".".into(),
            inside => inside.unwrap_or(path).display().to_string(),
        }
    }
}
