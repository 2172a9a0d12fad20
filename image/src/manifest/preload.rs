//! `preload` and `template`.

use super::node::{Node, Read, Table};
use super::program::MAX_LISTED;
use super::{Runs, Server, ServerSource};

const MAX_MODULE_NAME_BYTES: usize = 256;

/// The modules to import ahead, in order, for a program that is to be copied from a template.
pub(super) fn read(table: &Table, runs: &Runs) -> Read<Option<Vec<String>>> {
    match runs {
        Runs::Python { .. } | Runs::Server(Server { source: ServerSource::Pypi(_), .. }) => {}
        Runs::Server(Server { source: ServerSource::Npm(_), .. }) => {
            table.without(&["preload"], "it names Python's modules")?
        }
        _ => {
            let owners = "only builtin = \"python\", and a server from `pypi` or `npm`, start from a template";
            return table.without(&["preload", "template"], owners).map(|()| None);
        }
    }
    let modules = table.list("preload", module_name)?;
    if modules.len() > MAX_LISTED {
        return Err(table.required("preload")?.error(format!("there are more than the limit of {MAX_LISTED}")));
    }
    if table.optional("template", Node::deserialize)?.unwrap_or(true) {
        return Ok(Some(modules));
    }
    table
        .without(&["preload"], "modules are preloaded into a template; drop this, or `template = false`")
        .map(|()| None)
}

pub(super) fn module_name(node: &Node) -> Read<String> {
    let is_identifier = |part: &str| !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || c == '_');
    match node.string()? {
        name if name.len() <= MAX_MODULE_NAME_BYTES && name.split('.').all(is_identifier) => Ok(name),
        _ => Err(node.error("expected a module's name, such as \"subprocess\" or \"urllib.request\"")),
    }
}
