//! Makes clients that bring their own roots trust the gateway. Its authority is new at each boot, so no build can.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use strongroom_protocol::bundles::{self, is_java_store};

use super::keystore;
use super::tree::Tree;

/// Where Debian's and most other Java runtimes have their `cacerts` lead.
const JAVA_STORE: &str = "/etc/ssl/certs/java/cacerts";
/// Where programs that were built on Alpine or Fedora look.
const SYSTEM_BUNDLES: [&str; 2] = ["/etc/ssl/cert.pem", "/etc/pki/tls/certs/ca-bundle.crt"];

/// The gateway's authority, in each form that clients read.
pub(super) struct Trust {
    pem: String,
    java_store: Vec<u8>,
}

impl Trust {
    pub(super) fn new(pem: &str) -> io::Result<Self> {
        let der = pem::parse(pem).map_err(io::Error::other)?.into_contents();
        Ok(Self { pem: pem.into(), java_store: keystore::trusting(&der) })
    }

    pub(super) fn base64(&self) -> String {
        self.pem.lines().filter(|line| !line.starts_with('-')).collect()
    }

    /// Changes the unpacked copy itself, as a mount for each file would be copied for every sandbox. Follows no link.
    pub(super) fn add_to_archive(&self, unpacked: &Path) -> io::Result<()> {
        let mut folders = vec![unpacked.to_owned()];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder)? {
                let entry = entry?;
                let (path, kind) = (entry.path(), entry.file_type()?);
                if kind.is_dir() {
                    folders.push(path);
                } else if is_java_store(&path) {
                    replace(&path, &self.java_store)?;
                } else if kind.is_file()
                    && bundles::may_be_pem(&path, || entry.metadata().map_or(u64::MAX, |file| file.len()))
                    && let Some(bundle) = self.extended(&path, fs::read(&path)?)
                {
                    replace(&path, &bundle)?;
                }
            }
        }
        Ok(())
    }

    /// Layers cannot be changed, so the `listed` files get their new contents in `top`, which is to lie over them.
    pub(super) fn cover(&self, layers: &[PathBuf], listed: &[String], top: &Path) -> io::Result<()> {
        for path in listed.iter().map(Path::new) {
            let contents = if is_java_store(path) {
                Some(self.java_store.clone())
            } else {
                let file = layers.iter().map(|layer| layer.join(path)).find(|file| file.is_file());
                self.extended(path, fs::read(file.ok_or(io::ErrorKind::NotFound)?)?)
            };
            if let Some(contents) = contents {
                path.parent().map_or(Ok(()), |folder| fs::create_dir_all(top.join(folder)))?;
                fs::write(top.join(path), contents)?;
            }
        }
        Ok(())
    }

    /// `found` names the files of this machine's own that the tree shows, and that may be lists of roots.
    pub(super) fn add_to_tree(&self, tree: &mut Tree, found: &[PathBuf]) -> io::Result<()> {
        // A root may have no room for these, as when it has a file in place of a folder. Its clients then look elsewhere.
        let _ = tree.put(JAVA_STORE, &self.java_store);
        for path in SYSTEM_BUNDLES {
            let _ = tree.link(path, &format!("/etc/{}", crate::blueprint::CA_FILE));
        }
        for path in found {
            if is_java_store(path) {
                tree.put(path, &self.java_store)?;
            } else if let Some(bundle) = tree.read(path).ok().and_then(|bundle| self.extended(path, bundle)) {
                tree.put(path, bundle)?;
            }
        }
        Ok(())
    }

    /// `None` for a file that is no list of roots, or has the authority already.
    fn extended(&self, path: &Path, bundle: Vec<u8>) -> Option<Vec<u8>> {
        let text = String::from_utf8_lossy(&bundle);
        (bundles::is_pem(path, &text) && !text.contains(&self.pem))
            .then(|| [&bundle[..], b"\n", self.pem.as_bytes()].concat())
    }
}

/// Leaves alone what the old file was a link to, whether symbolic or hard.
fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    fs::remove_file(path).and_then(|()| fs::write(path, contents))
}
