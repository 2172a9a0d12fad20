//! Shells and other programs that only start another.

use super::packages::npm_name;
use super::{env_file, owned, program_name};
use crate::import::draft::Draft;
use crate::import::reading::{Entry, secret_reference};
use crate::import::words::is_among;
use crate::manifest::is_variable_name;

const LAUNCHERS: &str = "bun bunx docker java nerdctl node npm npx pipx pnpm pnpx podman poetry python uv uvx yarn";
/// They read a `.env` file.
const LOADERS: &str = "dotenv dotenv-cli dotenvx env-cmd";
/// What they start runs on another machine.
const ELSEWHERE: &str = "gcloud gh incus kubectl lxc oc ssh vagrant";

/// Takes off a program that only starts another. False if there is none.
pub(super) fn unwrap(entry: &mut Entry, draft: &mut Draft) -> Result<bool, String> {
    let command = entry.command.clone();
    let words = Vec::from_iter(command.iter().map(String::as_str));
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
        ("source" | ".", [file, "&&", rest @ ..]) if file.contains(".env") => {
            read_file(file, entry, draft);
            owned(rest)
        }
        _ if words.contains(&"&&") => return Err(NEEDS_SHELL.into()),
        _ => match after_dashes(&words, entry, draft) {
            Some(rest) => owned(rest),
            None => return Ok(false),
        },
    };
    Ok(true)
}

/// What follows `op run --`, `mise exec node --` or `npx dotenv-cli --`, if that is a launcher.
fn after_dashes<'a>(words: &'a [&'a str], entry: &mut Entry, draft: &mut Draft) -> Option<&'a [&'a str]> {
    let launches =
        |word: &str| is_among(program_name(word).trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'), LAUNCHERS);
    let at = words.windows(2).position(|pair| pair[0] == "--" && launches(pair[1]))?;
    let (before, wrapper) = (&words[..at], program_name(words[0]));
    let loader = before.iter().map(|word| program_name(npm_name(word))).find(|name| is_among(name, LOADERS));
    if loader.is_none() && (launches(&wrapper) || is_among(&wrapper, ELSEWHERE)) || draft.finder.is_in(&wrapper) {
        return None;
    }
    let flags = Vec::from_iter(before.iter().flat_map(|word| word.splitn(2, '=')));
    let options = if loader.is_some() { "-e -f --env-file --file" } else { "--env-file" };
    let mut files = Vec::from_iter(flags.windows(2).filter(|pair| is_among(pair[0], options)).map(|pair| pair[1]));
    files.extend((files.is_empty() && loader.is_some()).then_some(".env"));
    files.into_iter().for_each(|file| read_file(file, entry, draft));
    // These only say where 1Password keeps a value.
    for (name, value) in
        entry.env.iter_mut().chain(&mut entry.from_files).filter(|(_, value)| value.starts_with("op://"))
    {
        *value = secret_reference(name);
    }
    draft.note(match loader {
        Some(loader) => format!("{loader} is left out, and its file of variables is read now"),
        None => format!(
            "{wrapper:.40} is left out; name any variables that it sets under `env` in the entry, and import again"
        ),
    });
    Some(&words[at + 1..])
}

fn read_file(file: &str, entry: &mut Entry, draft: &mut Draft) {
    let variables = env_file(file, &entry.folder, draft);
    entry.from_files.extend(variables.clone());
    entry.env.splice(..0, variables);
}

const NEEDS_SHELL: &str = "its command needs a shell; give the program as `command`, and its variables as `env`";

fn split(line: &str) -> Result<Vec<String>, String> {
    let is_syntax = |word: &String| word.contains("$(") || word.ends_with(';') || word.starts_with(['|', '>', '`']);
    let mut words = shlex::split(line).filter(|words| !words.iter().any(is_syntax)).ok_or(NEEDS_SHELL)?;
    words.retain(|word| !word.starts_with("2>"));
    Ok(words)
}
