//! A server that runs in a sandbox.

use toml::Value;

use super::draft::{Draft, table};
use super::launchers::{Program, is_installers};
use super::reading::{first_secret, is_unresolved, secret_reference};
use super::recipes::Subject;
use super::settings::{self, Setting};
use super::words::{is_among, names_secret};
use super::{env_files, network, volumes};
use crate::manifest::is_variable_name;
use crate::services::writing::labels_entry;

/// They describe this machine, and a sandbox has its own.
const MACHINE_VARIABLES: &str = "APPDATA DISPLAY HOME LOCALAPPDATA NODE_PATH PATH PYTHONHOME SHELL SYSTEMROOT TEMP TMP \
    TMPDIR USERPROFILE VIRTUAL_ENV";
const PROXY_VARIABLES: &str = "ALL_PROXY HTTPS_PROXY HTTP_PROXY NO_PROXY";
const ROOT_VARIABLES: &str =
    "AWS_CA_BUNDLE CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE SSL_CERT_DIR SSL_CERT_FILE";

pub(super) fn write(mut program: Program, draft: &mut Draft) -> Result<(), String> {
    let subject = Subject::new(&program.package, &draft.name);
    if let Some(reason) = &subject.recipe.cannot {
        return Err(reason.clone());
    }
    env_files::narrow(&mut program, &subject, draft);
    // Other clients keep a server running between calls, and some servers rely on it.
    draft.set("lifetime", "session");
    follow_recipe(&mut program, &subject, draft);
    network::prepare(&mut program, &subject, draft);
    keep_usable_variables(&mut program.env, draft);

    // An interpreter's own options, as in `java -Dpassword=x -jar`, are settings too. Their paths are left alone.
    let is_option = |word: &String| word.starts_with('-') && word.contains('=');
    let options = Vec::from_iter(program.command.iter().filter(|word| is_option(word)).cloned());
    let mut settings = settings::of(&options, &[]);
    settings.extend(settings::of(&program.args, &program.env));
    let tokens = settings::take_credentials(&mut settings, &subject, draft);
    network::grant(&settings, tokens, &subject, draft);
    volumes::mount(&mut settings[options.len()..], &program, &subject, draft);

    let mut args = Vec::new();
    for Setting { name, value, lead, secret, .. } in settings {
        if is_unresolved(&value) {
            draft.note(format!(
                "{value:.80} has no value here; set it and import again, or write the value in the manifest"
            ));
        }
        match (lead, secret) {
            (Some(lead), _) => args.push(lead + &value),
            (None, Some(secret)) => drop(draft.env.insert(name, table([("placeholder", secret.into())]).into())),
            (None, None) if is_unresolved(&value) => {}
            (None, None) => drop(draft.env.insert(name, value.into())),
        }
    }
    for (word, cleaned) in program.command.iter_mut().filter(|word| is_option(word)).zip(args.drain(..options.len())) {
        *word = cleaned;
    }
    if program.command.iter().any(|word| draft.finder.is_known_in(word) || first_secret(word).is_some()) {
        return Err("its command has a credential in it".into());
    }
    if !program.command.is_empty() {
        draft.set("command", [program.command, args].concat());
    } else if !args.is_empty() {
        draft.set("args", args);
    }
    Ok(())
}

fn follow_recipe(program: &mut Program, subject: &Subject, draft: &mut Draft) {
    let recipe = subject.recipe;
    let option_of = |word: &str| word.split('=').next().unwrap_or_default().to_owned();
    let (mut kept, mut words) = (Vec::new(), std::mem::take(&mut program.args).into_iter().peekable());
    while let Some(word) = words.next() {
        if is_among(&option_of(&word), &recipe.without) {
            words.next_if(|next| !word.contains('=') && !next.starts_with('-'));
            draft.note(format!("{} is left out, as its sandbox has a browser of its own", option_of(&word)));
        } else {
            kept.push(word);
        }
    }
    program.args = kept;
    for (name, _) in program.env.extract_if(.., |(name, _)| is_among(name, &recipe.without)) {
        draft.note(format!("{name} is left out, as its sandbox has a browser of its own"));
    }
    let has_credential = program.env.iter().any(|(name, _)| names_secret(name));
    let is_given = |option: &String| program.args.iter().any(|word| option_of(word) == *option);
    if recipe.args.first().is_some_and(|option| !is_given(option)) && !has_credential {
        program.args.extend(recipe.args.clone());
    }
    for (name, value) in &recipe.env {
        let inherited = is_unresolved(value).then(|| secret_reference(name));
        let is_covered = program.env.iter().any(|(own, _)| own == name) || has_credential && inherited.is_some();
        if !is_covered {
            program.env.push((name.clone(), inherited.unwrap_or(value.clone())));
        }
    }
    for (key, value) in recipe.keys.iter().filter(|_| program.binds.is_none()) {
        match (key.as_str(), value) {
            ("env", Value::Table(variables)) => draft.env.extend(variables.clone()),
            _ => draft.set(key, value.clone()),
        }
    }
    draft.keys.extend(recipe.limits.clone().map(|limits| ("limits".into(), limits)));
    draft.keys.extend(labels_entry(recipe.labels));
    draft.notes.extend(recipe.note.clone());
}

/// Of two with one name, the later counts.
fn keep_usable_variables(env: &mut Vec<(String, String)>, draft: &mut Draft) {
    for (name, value) in std::mem::take(env) {
        let reason = match name.to_uppercase() {
            _ if !is_variable_name(&name) => "no variable can have that name",
            upper if is_among(&upper, MACHINE_VARIABLES) => "a sandbox has its own",
            upper if is_among(&upper, PROXY_VARIABLES) => "the gateway is its only way out",
            upper if is_installers(&upper) => "nothing is installed while it runs",
            upper if is_among(&upper, ROOT_VARIABLES) => {
                "it must trust the gateway; give that file as an upstream's `ca`"
            }
            _ => {
                env.retain(|(earlier, _)| *earlier != name);
                env.push((name, value));
                continue;
            }
        };
        draft.withhold(&name, &value);
        draft.note(format!("the variable {name:.64} is left out, as {reason}"));
    }
}
