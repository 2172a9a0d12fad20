//! A server from npm starts with a compile cache. Node's threads rule out a copy of its process.
//!
//! The enclave makes the cache, as V8's code differs from run to run and from processor to processor.

use strongroom_protocol::deployment::{Kind, Program};

/// Under `/etc`.
const SCRIPT: &str = "strongroom/node-cache.cjs";
/// Under `/tmp`, where the script leaves it.
pub(crate) const CACHE_FILE: &str = "node-cache";

/// What starts the server with a cache, or without input makes one.
pub(crate) fn argv(program: &Program) -> Option<Vec<String>> {
    let Kind::Server(server) = &program.kind else { return None };
    let (node, rest) = server.argv.split_first().filter(|(first, _)| *first == "node" && program.preload.is_some())?;
    let flags = [node.clone(), "--expose-internals".into(), "--require".into(), format!("/etc/{SCRIPT}")];
    Some([&flags, rest].concat())
}

/// The file that its sandboxes need under `/etc`.
pub(crate) fn script(program: &Program) -> Option<(String, String)> {
    argv(program).map(|_| (SCRIPT.into(), include_str!("cache.cjs").into()))
}
