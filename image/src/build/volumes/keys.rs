//! Finds what `keygen` and `broker init` have written in a folder. No manifest names those files.

use std::path::{Path, PathBuf};

/// Folders below the one that is searched.
const DEPTH: usize = 3;
const MAX_FOLDERS: usize = 4096;
const PASSED_OVER: [&str; 4] = [".git", ".strongroom", "node_modules", "target"];

#[derive(Default)]
pub(super) struct Keys {
    pub(super) private: Vec<PathBuf>,
    pub(super) public: Vec<PathBuf>,
}

impl Keys {
    pub(super) fn near(tops: &[&Path]) -> Self {
        let (mut keys, mut level) = (Self::default(), Vec::from_iter(tops.iter().map(PathBuf::from)));
        for _ in 0..=DEPTH {
            level = level.iter().take(MAX_FOLDERS).flat_map(|folder| keys.look_in(folder, tops)).collect();
        }
        keys
    }

    /// Returns the folders below it.
    fn look_in(&mut self, folder: &Path, tops: &[&Path]) -> Vec<PathBuf> {
        let is_brokers = folder.join("broker.toml").is_file() && folder.join("broker.key").is_file();
        if is_brokers && !tops.iter().any(|top| top.starts_with(folder)) {
            self.private.push(folder.into());
            return Vec::new();
        }
        let mut below = Vec::new();
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let (path, name, Ok(kind)) = (entry.path(), entry.file_name(), entry.file_type()) else { continue };
            let (name, public) = (name.to_string_lossy(), path.with_extension("pub"));
            if kind.is_dir() && !PASSED_OVER.contains(&&*name) {
                below.push(path);
            } else if kind.is_file() && is_brokers && (name.ends_with(".key") || name.starts_with("broker.")) {
                self.private.push(path);
            } else if kind.is_file() && name.ends_with(".key") && public.is_file() {
                self.private.push(path);
                self.public.push(public);
            }
        }
        below.sort();
        below
    }
}
