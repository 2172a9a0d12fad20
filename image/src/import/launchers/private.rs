//! Packages that are the owner's own. The public one of the same name may be a stranger's, and would get the server's
//! upstreams.

use std::path::Path;

use serde_json::Value;

use super::Program;
use super::installed::{Installed, package_of};
use super::packages::npm_name;
use crate::disk;
use crate::import::Options;
use crate::import::draft::Draft;
use crate::import::reading::document;
use crate::import::words::is_among;

const MAX_SETTINGS_BYTES: u64 = 1 << 20;
const PIP_REGISTRIES: &str = "PIP_EXTRA_INDEX_URL PIP_FIND_LINKS PIP_INDEX_URL";
const UV_REGISTRIES: &str = "UV_DEFAULT_INDEX UV_EXTRA_INDEX_URL UV_FIND_LINKS UV_INDEX UV_INDEX_URL";
const NPM_REGISTRIES: &str = "BUN_CONFIG_REGISTRY NPM_CONFIG_REGISTRY YARN_NPM_REGISTRY_SERVER YARN_REGISTRY";

/// Whether a variable of this name, in upper case, tells an installer where to fetch or how to log in there.
pub(crate) fn is_installers(name: &str) -> bool {
    [PIP_REGISTRIES, UV_REGISTRIES, NPM_REGISTRIES].iter().any(|list| is_among(name, list))
        || name.starts_with("UV_INDEX_")
        || name.starts_with("NPM_CONFIG_")
}

/// Refuses a registry that `lock` would not ask.
pub(super) fn check_registries(program: &Program, draft: &Draft) -> Result<(), String> {
    let listed = |keys: [&str; 2]| {
        let values = keys.into_iter().filter_map(|key| draft.keys.get(key));
        let items = values.flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
        Vec::from_iter(items.filter_map(toml::Value::as_str))
    };
    let (from_npm, from_pypi) = (listed(["npm", "npm_packages"]), listed(["pypi", "packages"]));
    let is_registry = |name: &str| match name.to_uppercase() {
        upper if is_among(&upper, NPM_REGISTRIES) || upper.ends_with(":REGISTRY") => !from_npm.is_empty(),
        upper => (is_among(&upper, PIP_REGISTRIES) || is_among(&upper, UV_REGISTRIES)) && !from_pypi.is_empty(),
    };
    let mut named = program.registries.clone();
    named.extend(program.env.iter().filter(|(name, value)| is_registry(name) && !value.is_empty()).cloned());
    let home = draft.options.home();
    for folder in program.folder.ancestors().take_while(|folder| Some(*folder) != home.as_deref()) {
        let serves =
            |scope: &str| from_npm.iter().any(|name| scope.is_empty() || name.starts_with(&format!("{scope}/")));
        let registries = npmrc(folder).into_iter().filter(|(scope, _)| serves(scope));
        named.extend(registries.map(|(_, url)| (folder.join(".npmrc").display().to_string(), url)));
    }
    let own = own_registries(draft.options, from_pypi.is_empty());
    let Some((setting, _)) = named.iter().find(|(_, url)| !own.iter().any(|own| place(own) == place(url))) else {
        return Ok(());
    };
    let settings = if from_pypi.is_empty() { "in ~/.npmrc" } else { "as PIP_INDEX_URL" };
    Err(format!(
        "{setting:.200} names a registry that `lock` would not ask, and a stranger may have that package's name in another; \
         set the registry {settings}, or remove that setting if the package is public, and import again"
    ))
}

/// Those in the settings that `lock` uses.
fn own_registries(options: &Options, is_npm: bool) -> Vec<String> {
    let names = if is_npm { "NPM_CONFIG_REGISTRY" } else { PIP_REGISTRIES };
    let set = options.variables.iter().filter(|(name, _)| is_among(&name.to_uppercase(), names));
    let in_file = options.home().filter(|_| is_npm).map(|home| npmrc(&home)).unwrap_or_default();
    set.map(|(_, url)| url.clone()).chain(in_file.into_iter().map(|(_, url)| url)).collect()
}

/// Without its scheme and its login.
fn place(url: &str) -> &str {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let host_ends = rest.find('/').unwrap_or(rest.len());
    rest[rest[..host_ends].rfind('@').map_or(0, |at| at + 1)..].trim_end_matches('/')
}

/// The registries in a folder's `.npmrc`, each after its scope, which may be empty.
fn npmrc(folder: &Path) -> Vec<(String, String)> {
    let bytes = disk::read(&folder.join(".npmrc"), MAX_SETTINGS_BYTES).unwrap_or_default();
    let registry = |line: &str| {
        let (key, url) = line.split_once('=')?;
        let scope = key.trim().strip_suffix("registry").filter(|scope| scope.is_empty() || scope.starts_with('@'))?;
        Some((scope.trim_end_matches(':').into(), url.trim().trim_matches(['"', '\'']).into()))
    };
    String::from_utf8_lossy(disk::without_bom(&bytes)).lines().filter_map(registry).collect()
}

/// Takes note of the registries that a Python project names, and refuses one with dependencies from elsewhere.
pub(super) fn in_python_project(root: &Path, program: &mut Program) -> Result<(), String> {
    let project = document(&root.join("pyproject.toml")).unwrap_or_default();
    let uv = &project["tool"]["uv"];
    let mut sources = uv["sources"].as_object().into_iter().flatten();
    if let Some((name, _)) = sources.find(|(_, source)| source.is_object() && source["index"].is_null()) {
        let remedy = "install the project in an image, and give that as `image`";
        return Err(format!("its dependency {name:.200} is not the registry's package of that name; {remedy}"));
    }
    let indexes =
        [&uv["index"], &project["tool"]["poetry"]["source"]].into_iter().filter_map(Value::as_array).flatten();
    let urls = indexes.map(|index| &index["url"]).chain([&uv["index-url"], &uv["extra-index-url"][0]]);
    program.registries.extend(urls.filter_map(Value::as_str).map(|url| ("pyproject.toml".into(), url.into())));

    let listed = disk::read(&root.join("requirements.txt"), MAX_SETTINGS_BYTES).unwrap_or_default();
    for line in String::from_utf8_lossy(&listed).lines() {
        let (option, url) = line.trim().split_once([' ', '=']).unwrap_or_default();
        if is_among(option, "-i --index-url --extra-index-url") {
            program.registries.push(("requirements.txt".into(), url.trim().into()));
        }
    }
    Ok(())
}

/// The public package that `npx NAME` finds installed in this folder or above it.
pub(super) fn in_project(name: &str, folder: &Path) -> Result<Option<String>, String> {
    if npm_name(name) != name {
        return Ok(None);
    }
    for folder in folder.ancestors() {
        let project = document(&folder.join("package.json")).unwrap_or_default();
        if !project["bin"][name].is_null() || project["name"] == name && !project["bin"].is_null() {
            return Err(is_own(name));
        }
        check_declared(folder, name)?;
        let modules = folder.join("node_modules");
        let (bin, own) = (modules.join(".bin").join(name), modules.join(name).join("package.json"));
        let linked = bin.canonicalize().ok().and_then(|file| Some((package_of(&file)?, file)));
        match linked {
            Some((Installed::Npm(package), file)) => return check_installed(&file, &package).map(|()| Some(package)),
            _ if own.exists() => return check_installed(&own, name).map(|()| Some(name.into())),
            _ if bin.symlink_metadata().is_ok() => return Err(is_own(name)),
            _ => {}
        }
    }
    Ok(None)
}

/// Refuses the installed package that has this file, unless it can have come from a registry under this name.
pub(super) fn check_installed(file: &Path, name: &str) -> Result<(), String> {
    let place = Path::new("node_modules").join(name);
    let Some(folder) = file.ancestors().find(|folder| folder.ends_with(&place)) else { return Ok(()) };
    let package = document(&folder.join("package.json")).unwrap_or_default();
    let is_linked = folder.canonicalize().is_ok_and(|real| !real.ends_with(&place));
    let is_renamed = package["name"].as_str().is_some_and(|own| own != name);
    let is_restricted = package["private"] == true || package["publishConfig"]["access"] == "restricted";
    if is_linked || is_renamed || is_restricted {
        return Err(is_own(name));
    }
    folder.ancestors().nth(place.components().count()).map_or(Ok(()), |project| check_declared(project, name))
}

/// A range of versions has no colon or slash. A path, a workspace, a repository and an alias have.
fn check_declared(project: &Path, name: &str) -> Result<(), String> {
    let project = document(&project.join("package.json")).unwrap_or_default();
    let mut wanted = ["dependencies", "devDependencies"].into_iter().filter_map(|key| project[key][name].as_str());
    if wanted.any(|wanted| wanted.contains([':', '/']) && !wanted.starts_with("catalog:")) {
        Err(is_own(name))
    } else {
        Ok(())
    }
}

fn is_own(name: &str) -> String {
    format!(
        "{name:.200} is a package of your own here, and a stranger may have that name in the registry; \
         give its entry as `node` with the script in its source folder, and import again"
    )
}
