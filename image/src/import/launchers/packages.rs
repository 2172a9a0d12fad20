//! `npx`, `uvx` and their like.

use super::{Flags, Program, owned, private, program_name, projects, scripts};
use crate::import::draft::Draft;
use crate::import::words::is_among;
use crate::manifest::{is_npm_package, is_requirement};

const NPM_VALUES: &str = "-p --package --registry --cache --prefix --loglevel --userconfig --node-options -c --call";
const UV_VALUES: &str = "-p --python -w --with --with-requirements --with-editable --from --spec --index -i --index-url \
    --extra-index-url --default-index --directory --project -C --env-file --extra --group --package --pip-args -c \
    --constraints --prerelease --python-preference -f --find-links --cache-dir --refresh-package --exclude-newer --link-mode";
const REGISTRIES: &str = "--registry --index -i --index-url --extra-index-url --default-index -f --find-links";
const NOT_PINNABLE: &str = "its package does not come from a registry, so it cannot be pinned; \
    check it out, and give the folder as `files`";

pub(super) fn npm(words: &[&str], program: &mut Program, draft: &mut Draft) -> Result<(), String> {
    let flags = Flags::read(words, |option| is_among(option, NPM_VALUES));
    let (first, args) = flags.rest.split_first().ok_or("its command names no package")?;
    note_dropped(&flags, program, draft);
    let mut named = Vec::from_iter(flags.all("-p --package").into_iter().map(|name| name.trim_end_matches("@latest")));
    if named.is_empty() && matches!(*first, "tsx" | "ts-node") {
        return scripts::node(first, args, program, draft);
    }
    let package = match named.iter().position(|package| npm_name(package).ends_with(first)) {
        Some(own) => named.remove(own),
        None => named.pop().unwrap_or(first.trim_end_matches("@latest")),
    };
    if !named.iter().chain([&package]).all(|package| is_npm_package(package)) {
        return Err(NOT_PINNABLE.into());
    }
    let has_packages = flags.last("-p --package").is_some();
    // The project's own copy comes before the registry's, unless a version is asked for.
    let mut providing = None;
    if has_packages {
        flags
            .all("-p --package")
            .into_iter()
            .try_for_each(|name| private::in_project(name, &program.folder).map(drop))?;
    } else {
        providing = private::in_project(first, &program.folder)?.filter(|name| name != package);
    }
    let package = providing.as_deref().unwrap_or(package);
    draft.set("npm", package);
    if has_packages || providing.is_some() {
        draft.set("bin", *first);
    }
    if !named.is_empty() {
        draft.set("npm_packages", named);
    }
    program.package = npm_name(package).into();
    program.args = owned(args.strip_prefix(&["--"]).unwrap_or(args));
    Ok(())
}

/// Turns `--silent exec x` into `exec --silent x`.
pub(super) fn subcommand_first(words: &mut [&str]) {
    let at = words.len() - Flags::read(words, |option| is_among(option, NPM_VALUES)).rest.len();
    if let Some(start) = words.get_mut(..=at) {
        start.rotate_right(1);
    }
}

pub(super) fn npm_name(package: &str) -> &str {
    package.rfind('@').filter(|at| *at > 0).map_or(package, |at| &package[..at])
}

pub(super) fn uv_flags<'a>(words: &'a [&'a str]) -> Flags<'a> {
    Flags::read(words, |option| is_among(option, UV_VALUES))
}

pub(super) fn pypi(words: &[&str], program: &mut Program, draft: &mut Draft) -> Result<(), String> {
    let flags = uv_flags(words);
    let (first, args) = flags.rest.split_first().ok_or("its command names no package")?;
    let beside = uv_options(&flags, program, draft)?;
    let from = flags.last("--from --spec");
    if let Some(folder) = from.filter(|from| from.starts_with(['/', '.', '~'])) {
        program.folder = draft.options.resolve(&program.folder, folder);
        return scripts::in_python_project(flags.rest, beside, program, draft);
    }
    from_pypi(from.unwrap_or(first), from.map(|_| *first), beside, program, draft)?;
    program.args = owned(args.strip_prefix(&["--"]).unwrap_or(args));
    Ok(())
}

pub(super) fn from_pypi(
    package: &str,
    bin: Option<&str>,
    beside: Vec<String>,
    program: &mut Program,
    draft: &mut Draft,
) -> Result<(), String> {
    let package = requirement(package).ok_or(NOT_PINNABLE)?;
    program.package = pypi_name(&package).into();
    draft.set("pypi", package);
    if let Some(bin) = bin {
        draft.set("bin", program_name(bin));
    }
    if !beside.is_empty() {
        draft.set("packages", beside);
    }
    Ok(())
}

pub(super) fn pypi_name(requirement: &str) -> &str {
    requirement.split(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c)).next().unwrap_or_default()
}

fn requirement(written: &str) -> Option<String> {
    Some(written.trim().trim_end_matches("@latest").replace('@', "==")).filter(|text| is_requirement(text))
}

/// Takes over the options that `uvx` and `uv run` share, and returns the further requirements.
pub(super) fn uv_options(flags: &Flags, program: &mut Program, draft: &mut Draft) -> Result<Vec<String>, String> {
    note_dropped(flags, program, draft);
    if let Some(folder) = flags.last("--directory --project -C") {
        program.folder = draft.options.resolve(&program.folder, folder);
    }
    for file in flags.all("--env-file") {
        program.read_env_file(file, draft);
    }
    if let Some(wanted) = flags.last("-p --python") {
        let version = wanted.rsplit("python").next().unwrap_or_default().trim_start_matches(['@', '=']);
        match version.strip_prefix("3.").and_then(|rest| rest.split('.').next()?.parse::<u8>().ok()) {
            Some(minor) => draft.set("python", format!("3.{minor}")),
            None => draft.note("--python is left out, as it names no one version; set `python` if it needs one"),
        }
    }
    let mut beside = Vec::new();
    for written in flags.all("-w --with").into_iter().flat_map(requirements_in) {
        beside.push(requirement(&written).ok_or(NOT_PINNABLE)?);
    }
    for file in flags.all("--with-requirements") {
        beside.extend(projects::requirements_file(&draft.options.resolve(&program.folder, file), draft));
    }
    Ok(beside)
}

/// A comma parts two requirements, unless it is among extras or before a further version.
fn requirements_in(list: &str) -> Vec<String> {
    let mut all = Vec::<String>::new();
    for piece in list.split(',') {
        let goes_on = piece.trim_start().starts_with(['<', '>', '=', '!', '~']);
        match all.last_mut().filter(|last| goes_on || last.contains('[') && !last.contains(']')) {
            Some(last) => *last += &format!(",{piece}"),
            None => all.push(piece.into()),
        }
    }
    all
}

fn note_dropped(flags: &Flags, program: &mut Program, draft: &mut Draft) {
    for (option, value) in &flags.given {
        if is_among(option, REGISTRIES)
            || option.ends_with(":registry")
            || *option == "--pip-args" && value.contains("://")
        {
            draft.withhold("", value);
            program.registries.push((option.to_string(), value.to_string()));
        } else if is_among(
            option,
            "--with-editable --pip-args --constraints --extra --group --exclude-newer --prerelease",
        ) {
            draft.note(format!("{option} is left out; list what it needs in `packages`"));
        }
    }
}
