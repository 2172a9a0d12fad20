//! Finds what a server's command really runs: a package, an image, a script, or a shim to a remote server.

mod containers;
mod installed;
mod packages;
mod projects;
mod scripts;
mod shims;

use std::path::PathBuf;

use super::draft::Draft;
use super::reading::Entry;
use super::words::is_among;
use crate::manifest::is_variable_name;
pub(super) use containers::Bind;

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
        if !unwrap(&mut entry, draft)? {
            break;
        }
    }
    let (command, args) = entry.command.split_first().ok_or("its command names no program")?;
    if draft.finder.is_in(command) {
        return Err("its `command` has a credential in it; list the arguments under `args`".into());
    }
    let (folder, has_cwd) = (entry.folder.clone(), entry.has_cwd);
    let mut program = Program { env: entry.env.clone(), folder, has_cwd, ..Program::default() };
    let words = Vec::from_iter(args.iter().map(String::as_str));
    match (program_name(command).as_str(), &words[..]) {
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
    if let Some(url) = entry.url.filter(|url| !draft.finder.is_in(url)) {
        draft.set("listen", url.replace("//localhost", "//127.0.0.1"));
    }
    Ok(Launch::Local(program))
}

/// Without its folder, and without the ending that it has on Windows.
fn program_name(command: &str) -> String {
    let name = command.rsplit(['/', '\\']).next().unwrap_or(command);
    [".exe", ".cmd", ".bat", ".EXE", ".CMD"].iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(name).into()
}

/// Takes off a program that only starts another. False if there is none.
fn unwrap(entry: &mut Entry, draft: &Draft) -> Result<bool, String> {
    let words = Vec::from_iter(entry.command.iter().map(String::as_str));
    let Some((first, rest)) = words.split_first() else { return Ok(false) };
    let is_line = first.contains(' ') && !first.contains('\\') && !draft.options.resolve(&entry.folder, first).exists();
    let assigned = first.split_once('=').filter(|(name, _)| is_variable_name(name) && !is_line);
    entry.command = match (program_name(first).as_str(), rest) {
        _ if is_line => [split(first)?, owned(rest)].concat(),
        _ if assigned.is_some() => {
            entry.env.extend(assigned.map(|(name, value)| (name.into(), value.into())));
            owned(rest)
        }
        ("cmd", ["/c" | "/C" | "/k", rest @ ..] | ["/d", "/s", "/c", rest @ ..]) => owned(rest),
        ("wsl", ["-e" | "--exec" | "--", rest @ ..] | rest) | ("env" | "exec", rest) => owned(rest),
        ("sh" | "bash" | "zsh" | "powershell" | "pwsh", [.., "-c" | "-lc" | "-ic" | "-Command", line]) => split(line)?,
        ("cd", [folder, "&&", rest @ ..]) => {
            (entry.folder, entry.has_cwd) = (draft.options.resolve(&entry.folder, folder), true);
            owned(rest)
        }
        ("export", [variable, "&&", rest @ ..]) => owned(&[&[*variable], rest].concat()),
        _ if words.contains(&"&&") => return Err(NEEDS_SHELL.into()),
        _ => return Ok(false),
    };
    Ok(true)
}

const NEEDS_SHELL: &str = "its command needs a shell; give the program as `command`, and its variables as `env`";

fn split(line: &str) -> Result<Vec<String>, String> {
    let is_syntax = |word: &String| word.contains("$(") || word.ends_with(';') || word.starts_with(['|', '>', '`']);
    let mut words = shlex::split(line).filter(|words| !words.iter().any(is_syntax)).ok_or(NEEDS_SHELL)?;
    words.retain(|word| !word.starts_with("2>"));
    Ok(words)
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
