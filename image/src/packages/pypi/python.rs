//! What decides which wheels fit a sandbox.

use serde::{Deserialize, Serialize};
use strongroom_protocol::{Check, Failure};

use crate::debian;
use crate::ground::Ground;
use crate::interpreter::Interpreter;
use crate::lock::Pin;
use crate::sandboxes::Sandboxes;

const PROBE: &str = "import json, os, platform, sys; \
                     print(json.dumps([os.path.realpath(sys.executable), '%d.%d' % sys.version_info[:2], \
                     '%d.%d.%d' % sys.version_info[:3], platform.libc_ver()[1], \
                     [folder for folder in sys.path if folder.endswith('-packages')]]))";

#[derive(Serialize, Deserialize)]
pub(crate) struct Python {
    pub(super) executable: String,
    /// Such as `3.13`.
    pub(crate) version: String,
    /// Such as `3.13.5`.
    pub(super) full_version: String,
    /// Empty for musl.
    glibc: String,
    /// The folders of the root's own packages, which are found after ours.
    pub(crate) site: Vec<String>,
}

impl Python {
    /// Known from the pins alone, so that `lock` need not fetch a guest's root.
    pub(crate) fn of_debian(pins: &[Pin]) -> Option<Self> {
        let version = debian::version_of(pins, "python3-minimal", 2)?;
        Some(Self {
            executable: "/usr/bin/python3".into(),
            full_version: debian::version_of(pins, &format!("python{version}-minimal"), 3)?,
            version,
            glibc: debian::version_of(pins, "libc6", 2)?,
            site: vec!["/usr/lib/python3/dist-packages".into()],
        })
    }

    /// Likewise, for a runtime beside a Debian root.
    pub(crate) fn of_runtime(runtime: &[Pin], root: &[Pin]) -> Option<Self> {
        let version = debian::version_of(runtime, "python", 2)?;
        Some(Self {
            executable: format!("/{}/bin/python{version}", Interpreter::Python.mount()),
            full_version: debian::version_of(runtime, "python", 3)?,
            version,
            glibc: debian::version_of(root, "libc6", 2)?,
            site: Vec::new(),
        })
    }

    pub(crate) fn probe(sandboxes: &dyn Sandboxes, ground: &Ground) -> Result<Self, Failure> {
        ground.recipe(Interpreter::Python, PROBE).remember(
            |_| true,
            || {
                let (answer, _) = sandboxes.run(&ground.step(None, &["python3", "-I", "-c", PROBE]))?;
                serde_json::from_slice(&answer)
                    .map_err(|_| Failure::usage(Check::Package, "the root's `python3` is not Python"))
            },
        )
    }

    /// glibc's minor version, rounded down to one that wheels are built for, so that similar machines share pins.
    pub(crate) fn manylinux(&self) -> Option<u32> {
        let minor: u32 = self.glibc.split('.').nth(1)?.parse().ok()?;
        Some([34, 28].into_iter().find(|level| minor >= *level).unwrap_or(17))
    }

    /// The lock's key for these requirements, under either form of the version.
    pub(crate) fn request(&self, version: &str, requirements: &[String]) -> String {
        let libc = self.manylinux().map_or("musl".into(), |minor| format!("glibc2.{minor}"));
        format!("pypi python{version} {libc}: {}", requirements.join("; "))
    }
}
