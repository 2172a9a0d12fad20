//! The manifest's reader and the importer. The command line's tests cover the build.

mod import;
mod manifest;
mod shapes;
