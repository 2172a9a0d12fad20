//! Servers that are files on this machine. Their folder becomes `files`, and their dependencies are pinned.

use std::path::{Path, PathBuf};

use super::installed::{self, Installed};
use super::{Flags, Program, owned, packages, private, program_name, projects};
use crate::import::draft::{Draft, table};
use crate::import::recipes;
use crate::import::words::is_among;

const NODE: &str = "24";
const PYTHON: &str = "3.13";
const JAVA: &str = "21";
const PYTHON_PROJECT: &[&str] = &["pyproject.toml", "requirements.txt"];

/// Any command that no launcher starts.
pub(super) fn other(command: &str, args: &[&str], program: &mut Program, draft: &mut Draft) -> Result<(), String> {
    let name = program_name(command);
    match (name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'), args) {
        ("node" | "tsx" | "ts-node", _) => return node(&name, args, program, draft),
        ("python" | "py", ["-m", module, rest @ ..]) if !has_module(&program.folder, module) => {
            let python = installed::locate(command, &program.folder, draft.options);
            // A virtual environment's Python is a link to another.
            let pythons = [Some(draft.options.resolve(&program.folder, command)), python];
            let found = pythons.iter().flatten().find_map(|python| installed::package_with_module(python, module));
            if let Some(package) = found.or_else(|| recipes::package_named(module)) {
                program.package = packages::pypi_name(&package).into();
                (program.command, program.args) = (owned(&["python3", "-m", module]), owned(rest));
                draft.set("packages", vec![package]);
                return Ok(());
            }
        }
        ("python" | "py", _) => return in_python_project(&[&["python"], args].concat(), Vec::new(), program, draft),
        ("java", _) if args.contains(&"-jar") => {
            draft.set("java", JAVA);
            let at = args.iter().position(|word| *word == "-jar").unwrap_or_default() + 1;
            return script(&[&["java"], &args[..at]].concat(), &args[at..], &[], program, draft).map(drop);
        }
        ("sh" | "bash", [first, ..]) if !first.starts_with('-') => {
            return script(&[&name], args, &[], program, draft).map(drop);
        }
        _ => {}
    }
    (program.package, program.args) = (name.clone(), owned(args));
    let located = installed::locate(command, &program.folder, draft.options);
    match (located.as_deref().and_then(installed::package_of), located) {
        (Some(Installed::Npm(package)), Some(path)) => from_npm(package, &path, Some(&name), program, draft)?,
        (Some(Installed::Pypi(package)), _) => packages::from_pypi(&package, Some(&name), Vec::new(), program, draft)?,
        (None, Some(path)) if command.contains('/') && !path.starts_with("/usr") && !path.starts_with("/bin") => {
            let words = [&[command], args].concat();
            match path.extension().and_then(|extension| extension.to_str()) {
                Some("js" | "mjs" | "cjs") => node("node", &words, program, draft)?,
                Some("py") => in_python_project(&words, Vec::new(), program, draft)?,
                _ => drop(script(&[], &words, &[], program, draft)?),
            }
        }
        _ => {
            program.command = vec![command.into()];
            draft.note(
                "its sandbox has only this machine's /usr; say what to install with `npm`, `pypi`, `image` or `files`",
            );
        }
    }
    Ok(())
}

/// `file` is one of the package's, as it is installed here.
fn from_npm(
    package: String,
    file: &Path,
    bin: Option<&str>,
    program: &mut Program,
    draft: &mut Draft,
) -> Result<(), String> {
    private::check_installed(file, &package)?;
    draft.set("npm", package.as_str());
    draft.keys.extend(bin.map(|bin| ("bin".into(), bin.into())));
    program.package = package;
    Ok(())
}

pub(super) fn node(runner: &str, words: &[&str], program: &mut Program, draft: &mut Draft) -> Result<(), String> {
    let flags = Flags::read(words, |option| is_among(option, "-r --require --import --loader --env-file"));
    let file = draft.options.resolve(&program.folder, flags.rest.first().ok_or("its command names no script")?);
    let mut command = vec![runner.to_owned()];
    for (option, value) in &flags.given {
        match *option {
            "--env-file" => program.read_env_file(value, draft),
            _ => command.extend([*option, *value].into_iter().filter(|word| !word.is_empty()).map(String::from)),
        }
    }
    if let Some(Installed::Npm(package)) = installed::package_of(&file) {
        from_npm(package, &file, None, program, draft)?;
        program.args = owned(&flags.rest[1..]);
        return Ok(());
    }
    let command = Vec::from_iter(command.iter().map(String::as_str));
    let root = script(&command, flags.rest, &["package.json"], program, draft)?;
    let mut needed = projects::npm_dependencies(&root, draft);
    needed.extend(Some(runner.to_owned()).filter(|runner| runner != "node"));
    draft.set("node", NODE);
    if !needed.is_empty() {
        draft.set("npm_packages", needed);
    }
    Ok(())
}

pub(super) fn uv_run(words: &[&str], program: &mut Program, draft: &mut Draft) -> Result<(), String> {
    let before = packages::uv_flags(words);
    let ["run", rest @ ..] = before.rest else { return Err("its command is not `run`".into()) };
    let mut flags = packages::uv_flags(rest);
    flags.given.splice(..0, before.given);
    let beside = packages::uv_options(&flags, program, draft)?;
    let module: &[&str] = if flags.last("-m --module").is_some() { &["python", "-m"] } else { &[] };
    in_python_project(&[module, flags.rest].concat(), beside, program, draft)
}

/// Runs `words` as `uv run` would in the program's folder, with these further requirements.
pub(super) fn in_python_project(
    words: &[&str],
    mut needed: Vec<String>,
    program: &mut Program,
    draft: &mut Draft,
) -> Result<(), String> {
    let folder = program.folder.clone();
    let (first, args) = words.split_first().ok_or("its command names no program")?;
    let is_python = first.starts_with("python");
    let is_script = |word: &&str| word.ends_with(".py") || word.contains(".py:");
    let own_entry = projects::entry_point(&folder, first);
    let mut file = None;
    let root = match (own_entry, args) {
        (Some((module, function)), _) => {
            let code = format!("import sys, {module}; sys.exit({module}.{function}())");
            whole_folder(&["python3", "-c", &code], args, program, draft)?
        }
        (None, ["-m", module, rest @ ..]) if is_python && has_module(&folder, module) => {
            whole_folder(&["python3", "-m", module], rest, program, draft)?
        }
        _ if words.iter().any(is_script) => {
            let at = words.iter().position(is_script).unwrap_or_default();
            let before =
                if is_python || at == 0 { [&["python3"], &words[at.min(1)..at]].concat() } else { words[..at].into() };
            file = Some(draft.options.resolve(&folder, words[at]));
            script(&before, &words[at..], PYTHON_PROJECT, program, draft)?
        }
        // Nothing of this machine's is run, as in `uv run --with server server`.
        _ if !needed.is_empty() => {
            program.package = packages::pypi_name(&needed[0]).into();
            (program.command, program.args) = (owned(&[if is_python { "python3" } else { first }]), owned(args));
            draft.set("packages", needed);
            return Ok(());
        }
        _ => return Err(format!("{} has no such script or module; name its package with `pypi`", folder.display())),
    };
    private::in_python_project(&root, program)?;
    needed.extend(projects::python_dependencies(&root, file.as_deref(), draft));
    if needed.is_empty() {
        draft.note("no file says what its script depends on; list that in `packages`");
    } else {
        draft.set("packages", needed);
    }
    draft.keys.entry("python").or_insert(PYTHON.into());
    program.env.retain(|(name, _)| name != "PYTHONPATH");
    draft.env.insert("PYTHONPATH".into(), format!("{0}:{0}/src", program.code).into());
    Ok(())
}

fn has_module(folder: &Path, module: &str) -> bool {
    let path = module.replace('.', "/");
    let is_in = |folder: &Path| folder.join(&path).is_dir() || folder.join(format!("{path}.py")).is_file();
    is_in(folder) || is_in(&folder.join("src"))
}

/// `words` are a script and its arguments. Returns the folder that its sandbox is shown.
fn script(
    before: &[&str],
    words: &[&str],
    project_files: &[&str],
    program: &mut Program,
    draft: &mut Draft,
) -> Result<PathBuf, String> {
    let (written, args) = words.split_first().ok_or("its command names no script")?;
    let path = draft.options.resolve(&program.folder, written);
    // FastMCP's command takes `server.py:object`.
    if !Path::new(path.to_string_lossy().split(':').next().unwrap_or_default()).exists() {
        return Err(format!("{} is not on this machine; import it where it is", path.display()));
    }
    let root = projects::root_of(&path, project_files, draft);
    show(root, before, args, program, draft)?;
    let inside = Path::new(&program.code).join(path.strip_prefix(root).unwrap_or(&path));
    program.command.push(inside.display().to_string());
    Ok(root.into())
}

fn whole_folder(command: &[&str], args: &[&str], program: &mut Program, draft: &mut Draft) -> Result<PathBuf, String> {
    let root = program.folder.clone();
    show(&root, command, args, program, draft).map(|()| root)
}

fn show(root: &Path, command: &[&str], args: &[&str], program: &mut Program, draft: &mut Draft) -> Result<(), String> {
    if draft.options.home().is_some_and(|home| home.starts_with(root)) {
        return Err(format!("all of {} would go into the build; give its script a folder of its own", root.display()));
    }
    let written = draft.options.written(root);
    // A build takes no files from a folder that a server may change.
    if draft.taken.own_folders.iter().any(|folder| folder.starts_with(root)) {
        program.code = draft.volume(None, table([("path", written.into()), ("read_only", true.into())]));
        draft.note(format!("runs from {}, and may read all of it, in process mode only", root.display()));
    } else {
        program.code = "/tool".into();
        draft.set("files", written);
        draft.note(format!("{} is copied into the build, and is read-only at /tool", root.display()));
    }
    if program.folder == root {
        draft.set("workdir", program.code.as_str());
        program.has_cwd = false;
    }
    program.package = root.file_name().unwrap_or_default().to_string_lossy().into();
    (program.command, program.args) = (owned(command), owned(args));
    Ok(())
}
