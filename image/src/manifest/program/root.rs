//! Where a program's root file system comes from.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::container::reference::Reference;
use crate::manifest::node::{Node, Read, Table};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RootSource {
    Debian {
        suite: Option<String>,
        packages: BTreeSet<String>,
    },
    Oci {
        path: PathBuf,
        written: String,
    },
    Folder(PathBuf),
    /// An image in a registry.
    Image(Reference),
}

pub(super) fn read(table: &Table) -> Read<Option<RootSource>> {
    let Some(image) = table.get("image") else { return table.optional("root", root) };
    table.without(&["root"], "`image` and `root` cannot stand together; keep one")?;
    Ok(Some(RootSource::Image(image.parse()?)))
}

fn root(node: &Node) -> Read<RootSource> {
    let table = node.table(&["debian", "suite", "oci", "dir"])?;
    let (kind, value) = table.one_of(&["debian", "oci", "dir"])?;
    if kind != "debian" {
        table.without(&["suite"], "`suite` belongs to `debian`")?;
        let (path, written) = (value.path()?, value.string()?);
        return Ok(if kind == "oci" { RootSource::Oci { path, written } } else { RootSource::Folder(path) });
    }
    let packages = value.each(debian_name)?.into_iter().collect();
    Ok(RootSource::Debian { suite: table.optional("suite", debian_name)?, packages })
}

/// Debian Policy 5.6.1, less a final `-`, which apt would take as an order to remove the package.
fn debian_name(node: &Node) -> Read<String> {
    let name = node.string()?;
    let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
    let valid = name.bytes().all(|byte| is_plain(byte) || b"+-.".contains(&byte));
    if valid && name.bytes().next().is_some_and(is_plain) && !name.ends_with('-') && name.len() <= 128 {
        return Ok(name);
    }
    Err(node.error("a Debian name has lower-case letters, digits, `+`, `-` and `.`; the lock pins versions"))
}
