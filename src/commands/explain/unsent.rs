//! The credential that a program was meant to send, and that no upstream has.

use strongroom_image::Manifest;
use strongroom_image::import::guessed_auth;
use strongroom_protocol::deployment::placeholder;
use toml::Value;

/// An `auth` for it, if there is just one. `program` is its table as written, which still has the secrets' names.
pub(super) fn auth_for(manifest: &Manifest, program: &Value) -> Option<Value> {
    let is_sent =
        |secret: &str| manifest.upstreams.values().any(|upstream| upstream.service.secrets().contains(&secret));
    let settings = settings(program);
    let mut unsent = manifest.secrets.keys().filter(|secret| !is_sent(secret)).filter_map(|secret| {
        let (name, _) = settings.iter().find(|(_, value)| stands_for(value, secret))?;
        Some((name, secret))
    });
    let (name, secret) = unsent.next().filter(|_| unsent.next().is_none())?;
    guessed_auth(name, secret)
}

/// Each variable and argument, after its name or its option.
fn settings(program: &Value) -> Vec<(&str, &Value)> {
    let variables = program.get("env").and_then(Value::as_table).into_iter().flatten();
    let mut all = Vec::from_iter(variables.map(|(name, value)| (name.as_str(), value)));
    let mut option = "";
    for word in ["command", "args"].into_iter().filter_map(|key| program.get(key)?.as_array()).flatten() {
        let text = word.as_str().unwrap_or_default();
        all.push((text.split_once('=').map_or(option, |(name, _)| name), word));
        option = if text.starts_with('-') && !text.contains('=') { text } else { "" };
    }
    all
}

fn stands_for(value: &Value, secret: &str) -> bool {
    let Some(text) = value.as_str() else { return value.get("placeholder").and_then(Value::as_str) == Some(secret) };
    // Another secret's name may begin with this one's.
    let goes_on = |rest: &str| rest.starts_with(|next: char| next.is_ascii_alphanumeric() || "-_".contains(next));
    text.split(&placeholder(secret)).skip(1).any(|rest| !goes_on(rest))
}
