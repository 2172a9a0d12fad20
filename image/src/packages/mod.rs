//! Packages from PyPI and npm, as an archive that a sandbox shows at `/packages`.
//!
//! pip and npm only resolve and download. We unpack, and a package's own code runs nowhere but in a sandbox.

mod fetching;
pub(crate) mod installed;
pub(crate) mod npm;
pub(crate) mod pypi;
