//! Finds what a server's command really runs: a package, an image, a script, or a shim to a remote server.

mod containers;
mod installed;
mod packages;
mod private;
mod projects;
mod scripts;
mod shims;
mod wrappers;

use std::path::{Path, PathBuf};

use super::draft::Draft;
use super::reading::{Entry, variables_in};
use super::words::is_among;
pub(super) use containers::Bind;
pub(super) use private::is_installers;

/// How many of `cmd /c`, `sh -c` and `env` may stand before a program.
const MAX_WRAPPERS: usize = 8;

pub(super) enum Launch {
    Local(Program),
    Remote(Entry),
}

/// The keys that say what to install are in the draft already.
#[derive(Default)]
pub(super) struct Program {
    /// The package or image without its version, or the script's folder.
    pub(super) package: String,
    /// What comes before the arguments, unless the package says.
    pub(super) command: Vec<String>,
    pub(super) args: Vec<String>,
    pub(super) env: Vec<(String, String)>,
    /// Those of `env` that come from a file.
    pub(super) from_files: Vec<(String, String)>,
    /// The launcher's options that name a registry, with their values.
    registries: Vec<(String, String)>,
    /// Where its sandbox has a script's folder.
    pub(super) code: String,
    /// What its relative paths start from.
    pub(super) folder: PathBuf,
    /// Whether it is told to work there.
    pub(super) has_cwd: bool,
    /// A container sees only these, and every path that it is given is its own.
    pub(super) binds: Option<Vec<Bind>>,
}

pub(super) fn recognise(mut entry: Entry, draft: &mut Draft) -> Result<Launch, String> {
    if entry.command.is_empty() {
        return if entry.url.is_some() {
            Ok(Launch::Remote(entry))
        } else {
            Err("it has no `command` or `url`".into())
        };
    }
    for _ in 0..MAX_WRAPPERS {
        if !wrappers::unwrap(&mut entry, draft)? {
            break;
        }
    }
    let (command, args) = entry.command.split_first().ok_or("its command names no program")?;
    if draft.finder.is_in(command) {
        return Err("its `command` has a credential in it; list the arguments under `args`".into());
    }
    let (folder, has_cwd) = (entry.folder.clone(), entry.has_cwd);
    let (env, from_files) = (entry.env.clone(), entry.from_files.clone());
    let mut program = Program { env, from_files, folder, has_cwd, ..Program::default() };
    let (name, mut words) = (program_name(command), Vec::from_iter(args.iter().map(String::as_str)));
    if is_among(&name, "bun npm pnpm yarn") {
        packages::subcommand_first(&mut words);
    }
    match (name.as_str(), &words[..]) {
        ("strongroom", _) => return Err("it is Strongroom itself".into()),
        ("npx" | "bunx" | "pnpx", rest)
        | ("npm" | "bun", ["exec" | "x", rest @ ..])
        | ("pnpm" | "yarn", ["dlx", rest @ ..]) => {
            packages::npm(rest, &mut program, draft)?;
        }
        ("uvx", rest) | ("uv", ["tool", "run", rest @ ..]) | ("pipx", ["run", rest @ ..]) => {
            packages::pypi(rest, &mut program, draft)?;
        }
        ("uv" | "poetry", rest) => scripts::uv_run(rest, &mut program, draft)?,
        ("docker" | "podman" | "nerdctl", rest) => containers::run(rest, &mut program, draft)?,
        _ => scripts::other(command, &words, &mut program, draft)?,
    }
    if let Some(remote) = shims::remote(&program, &entry)? {
        draft.keys.retain(|key, _| key == "expose");
        return Ok(Launch::Remote(remote));
    }
    private::check_registries(&program, draft)?;
    if let Some(url) = entry.url.filter(|url| !draft.finder.is_in(url)) {
        draft.set("listen", url.replace("//localhost", "//127.0.0.1"));
    }
    Ok(Launch::Local(program))
}

impl Program {
    /// The variables that it has already count for more.
    fn read_env_file(&mut self, file: &str, draft: &mut Draft) {
        let variables = env_file(file, &self.folder, draft);
        self.from_files.extend(variables.clone());
        self.env.splice(..0, variables);
    }
}

fn env_file(file: &str, folder: &Path, draft: &mut Draft) -> Vec<(String, String)> {
    let path = draft.options.resolve(folder, file);
    let read = variables_in(&path)
        .inspect_err(|failure| draft.note(format!("its file of variables is left out: {}", failure.message)));
    draft.private_files.push(path);
    read.unwrap_or_default()
}

/// Without its folder, and without the ending that it has on Windows.
fn program_name(command: &str) -> String {
    let name = command.rsplit(['/', '\\']).next().unwrap_or(command);
    [".exe", ".cmd", ".bat", ".EXE", ".CMD"].iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(name).into()
}

/// A launcher's options, up to its first plain word.
struct Flags<'a> {
    given: Vec<(&'a str, &'a str)>,
    rest: &'a [&'a str],
}

impl<'a> Flags<'a> {
    /// `takes_value` says whether an option has the next word as its value.
    fn read(mut rest: &'a [&'a str], takes_value: impl Fn(&str) -> bool) -> Self {
        let mut given = Vec::new();
        while let [word, after @ ..] = rest
            && word.starts_with('-')
        {
            rest = after;
            match (word.split_once('='), after) {
                _ if *word == "--" => break,
                (Some(pair), _) => given.push(pair),
                (None, [value, after @ ..]) if takes_value(word) => {
                    given.push((word, value));
                    rest = after;
                }
                (None, _) => given.push((word, "")),
            }
        }
        Self { given, rest }
    }

    /// The values of these options, which have spaces between them.
    fn all(&self, options: &str) -> Vec<&'a str> {
        let given = self.given.iter().filter(|(option, _)| is_among(option, options));
        given.map(|(_, value)| *value).collect()
    }

    fn last(&self, options: &str) -> Option<&'a str> {
        self.all(options).pop()
    }
}

fn owned(words: &[&str]) -> Vec<String> {
    words.iter().map(|word| word.to_string()).collect()
}
