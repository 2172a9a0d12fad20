//! A server's arguments and variables, with a placeholder where each credential stood.

use strongroom_protocol::deployment::placeholder;

use super::draft::Draft;
use super::finding::{Doubt, Found, Place};
use super::reading::{is_unresolved, secret_in};
use super::recipes::Subject;
use super::words::{Words, is_among, names_secret};
use crate::leaks::spotting::{attached_password, is_credential};
use crate::manifest::is_variable_name;
use crate::services::Service;

pub(super) struct Setting {
    /// Its variable or option. A plain argument has none.
    pub(super) name: String,
    pub(super) words: Words,
    pub(super) value: String,
    /// For an argument, the part of it before the value.
    pub(super) lead: Option<String>,
    /// If the whole value is a credential, its secret.
    pub(super) secret: Option<String>,
}

impl Setting {
    /// Whether it has a value that a manifest can hold.
    pub(super) fn is_plain(&self) -> bool {
        self.secret.is_none() && !self.value.is_empty() && !is_unresolved(&self.value)
    }
}

pub(super) struct Token {
    pub(super) secret: String,
    /// Where the secret is read from.
    pub(super) source: String,
    /// The index of the setting that had it.
    pub(super) setting: usize,
    /// Its variable, or its option spelled as one.
    pub(super) variable: String,
    pub(super) words: Words,
    pub(super) place: Option<Place>,
    /// The variable that would have held it, if the configuration only refers to it.
    pub(super) unset: Option<String>,
    /// The known services that it may be for.
    pub(super) services: Vec<&'static Service>,
    /// Whether an upstream sends it, or a note says why none does.
    pub(super) is_settled: bool,
}

pub(super) fn of(args: &[String], env: &[(String, String)]) -> Vec<Setting> {
    let setting = |name: &str, value: &str, lead: Option<&str>| Setting {
        name: name.into(),
        words: Words::of(name),
        value: value.into(),
        lead: lead.map(String::from),
        secret: None,
    };
    let previous = std::iter::once("").chain(args.iter().map(String::as_str));
    let arguments = args.iter().zip(previous).map(|(argument, previous)| {
        let (option, value) = option_and_value(previous, argument);
        setting(option, value, Some(&argument[..argument.len() - value.len()]))
    });
    arguments.chain(env.iter().map(|(name, value)| setting(name, value, None))).collect()
}

/// The option or variable that an argument gives a value for, which may be empty, and that value.
fn option_and_value<'a>(previous: &'a str, argument: &'a str) -> (&'a str, &'a str) {
    let follows_option = previous.starts_with('-') && !previous.contains('=') && attached_password(previous).is_none();
    let is_option = argument.starts_with("--") || argument.starts_with('-') && argument.len() == 2;
    // A password may itself have a dash or an equals sign in it.
    if follows_option
        && !is_option
        && (names_secret(previous) || previous.len() == 2 && is_credential(previous, argument))
    {
        return (previous, argument);
    }
    if let Some(password) = attached_password(argument) {
        return ("-p", password);
    }
    let is_name = |name: &str| name.starts_with('-') && !name.contains(' ') || is_variable_name(name);
    match argument.split_once('=') {
        Some((option, value)) if is_name(option) && (option.starts_with('-') || !value.contains('=')) => {
            // Java's properties are given as `-Dname=value`.
            (option.strip_prefix("-D").filter(|name| !name.is_empty()).unwrap_or(option), value)
        }
        _ => (if follows_option && !argument.starts_with('-') { previous } else { "" }, argument),
    }
}

/// Declares a secret for each credential.
pub(super) fn take_credentials(settings: &mut [Setting], subject: &Subject, draft: &mut Draft) -> Vec<Token> {
    let finder = draft.finder;
    let find = |setting: &Setting| match is_among(&setting.name, &subject.recipe.plain) {
        true if !finder.is_known_in(&setting.value) => Vec::new(),
        _ => finder.find(&setting.name, &setting.value),
    };
    let all = Vec::from_iter(settings.iter().map(find));
    // A server that has a credential has no need of a second, nameless one.
    let has_certain = all.iter().flatten().any(|found| found.doubt == Doubt::None);
    let mut tokens = Vec::new();
    for (index, (setting, parts)) in settings.iter_mut().zip(all).enumerate() {
        let (mut cleaned, mut end) = (String::new(), 0);
        for found in parts {
            let is_id = found.doubt == Doubt::LikelyId || found.doubt == Doubt::MayBeId && has_certain;
            if is_id && !finder.is_known_in(&found.value) {
                let given_as = if setting.name.is_empty() { "an argument" } else { &setting.name };
                draft.note(format!(
                    "a UUID in {given_as} is taken for an id and stays; if it is a key, make it a secret"
                ));
                continue;
            }
            let is_whole = found.range.len() == setting.value.len();
            let token = token(index, setting, &found, subject, draft);
            let shape = token.services.first().and_then(|service| service.shape_in(&[&token.variable]));
            cleaned += &setting.value[end..found.range.start];
            cleaned += &shape.map_or_else(|| placeholder(&token.secret), |shape| shape.fill(&token.secret));
            end = found.range.end;
            setting.secret = is_whole.then(|| token.secret.clone());
            tokens.push(token);
        }
        setting.value = cleaned + &setting.value[end..];
    }
    tokens
}

fn token(index: usize, setting: &Setting, found: &Found, subject: &Subject, draft: &mut Draft) -> Token {
    let is_whole = found.range.len() == setting.value.len();
    let given_as = if setting.name.is_empty() { "an argument" } else { &setting.name };
    let label = Words::of(if found.label.is_empty() { "token" } else { &found.label }).join("_");
    let (wanted, origin) = match (is_whole, &setting.lead) {
        (true, None) => (setting.name.clone(), given_as.to_owned()),
        (true, Some(_)) => (format!("{}_{label}", draft.name), given_as.to_owned()),
        (false, _) => (format!("{}_{label}", draft.name), format!("only the {} in {given_as}", found.label)),
    };
    let source = draft.source(&wanted, &found.value, &origin);
    let secret = draft.secret(&source);

    let own = if is_whole { setting.words.clone() } else { Words::of(&format!("{} {label}", setting.name)) };
    // `--token ${GITHUB_TOKEN}` says by its variable what its option does not.
    let referred = secret_in(&found.value).filter(|name| is_variable_name(name) && own.owner().is_empty());
    let words = referred.map_or(own, Words::of);
    let variable = words.join("_");
    let is_in_url = matches!(found.place, Some(Place::Query(_) | Place::Path(_) | Place::Password(_)));
    let services = if found.is_mixed || is_in_url { Vec::new() } else { subject.services_for(&words, &found.value) };
    if found.is_mixed {
        let remedy = "keep the rest of it as text, and give the credential an upstream";
        draft.note(format!("all of {given_as} is now secret `{secret}`, as there is a credential in it; {remedy}"));
    }
    let place = found.place.clone();
    let unset = secret_in(&found.value).map(|name| name.trim_start_matches("input-").to_owned());
    Token { secret, source, setting: index, variable, words, place, unset, services, is_settled: found.is_mixed }
}
