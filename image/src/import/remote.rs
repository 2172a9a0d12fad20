//! A server that is reached at a URL.

use serde_json::Value as Json;
use toml::{Table, Value};
use url::Url;

use super::draft::{Draft, table};
use super::finding::{Doubt, Found, Place, in_url};
use super::network::auth;
use super::reading::{Entry, is_unresolved};
use super::recipes::Subject;
use super::words::{Words, is_among};
use crate::services::writing::{entries, labels_entry};

/// The transport sets these itself.
const OWN_HEADERS: &str = "accept accept-encoding connection content-length content-type host";

pub(super) fn write(entry: &Entry, draft: &mut Draft) -> Result<(), String> {
    let written = entry.url.as_deref().unwrap_or_default();
    if is_unresolved(written) {
        return Err("its URL names a variable that has no value here; set it and import again".into());
    }
    let mut found = in_url(written).ok_or("its `url` is not a URL, or its credential cannot be told from the rest")?;
    leave_ids(&mut found, entry, draft);
    let url = without(written, &found).filter(|url| !draft.finder.is_in(url.as_str()));
    let url = url.ok_or("its URL has a credential in it that cannot be told from the rest")?;

    let mut headers = Table::new();
    for (name, value) in &entry.headers {
        if let Some(credential) = draft.finder.in_header(name, value) {
            found.push(credential);
        } else if is_among(&name.to_lowercase(), OWN_HEADERS) || name.to_lowercase().starts_with("mcp-") {
            draft.note(format!("the header {name:.64} is left out, as the gateway sets it"));
        } else if is_unresolved(value) || value.is_empty() {
            draft.note(format!("the header {name:.64} is left out, as it has no value here; add it to `headers`"));
        } else {
            headers.insert(name.clone(), value.as_str().into());
        }
    }
    if url.scheme() == "http" && !found.is_empty() {
        return Err("the gateway sends a credential only over TLS; serve it at https://, and import again".into());
    }
    let mut all = Vec::from_iter(found.iter().map(|found| Value::from(credential(found, entry, draft))));
    if all.is_empty() && url.scheme() == "https" {
        all.push(login(&url, entry.oauth.as_ref(), draft).into());
    }
    draft.set("url", url.as_str());
    match &all[..] {
        [] => {}
        [only] => draft.set("auth", only.clone()),
        _ => draft.set("auth", all),
    }
    if entry.is_sse {
        draft.set("transport", "sse");
    }
    if !headers.is_empty() {
        draft.set("headers", headers);
    }
    // A wrong guess only asks for more approvals, so a name is enough.
    let vendor = url.domain().and_then(|host| host.rsplit('.').nth(1)).unwrap_or_default();
    draft.keys.extend(labels_entry(Subject::new(&format!("{vendor} {}", draft.name), "").labels()));
    if entry.expose.is_empty() {
        draft.note("all of its tools are offered, those that write too; narrow them with `expose` or `ask`");
    }
    Ok(())
}

/// A login is for the URL as it is, so the id of a tenant must stay in it.
fn leave_ids(found: &mut Vec<Found>, entry: &Entry, draft: &mut Draft) {
    let is_id = |found: &mut Found| {
        let is_hex = matches!(found.place, Some(Place::Path(_))) && found.value.chars().all(|c| c.is_ascii_hexdigit());
        let has_login = entry.oauth.is_some() && (is_hex || found.doubt == Doubt::MayBeId);
        (has_login || found.doubt == Doubt::LikelyId) && !draft.finder.is_known_in(&found.value)
    };
    if found.extract_if(.., is_id).count() > 0 {
        draft.note("an id in its URL stays in the manifest; if that is a key, make it a secret and give it in `auth`");
    }
    if found.iter().any(|found| found.doubt == Doubt::MayBeId) {
        let remedy =
            "if it is a tenant's id and the server has a login, add `\"oauth\": {}` to its entry and import again";
        draft.note(format!("the UUID in its URL is taken for a key; {remedy}"));
    }
}

/// The URL with the places of its credentials empty, as the gateway wants it.
fn without(written: &str, found: &[Found]) -> Option<Url> {
    let mut text = written.to_owned();
    for found in found.iter().rev() {
        text.replace_range(found.range.clone(), "-");
    }
    let mut url = Url::parse(&text).ok()?;
    url.set_password(None).and_then(|()| url.set_username("")).ok()?;
    let is_secret = |name: &str| found.iter().any(|found| found.place == Some(Place::Query(name.into())));
    let kept = Vec::from_iter(url.query_pairs().into_owned().filter(|(name, _)| !is_secret(name)));
    if kept.len() < url.query_pairs().count() {
        url.set_query(None);
        if !kept.is_empty() {
            url.query_pairs_mut().extend_pairs(kept);
        }
    }
    url.set_fragment(None);
    Some(url)
}

fn credential(found: &Found, entry: &Entry, draft: &mut Draft) -> Table {
    let origin = match &found.place {
        Some(Place::Header { name, prefix }) if prefix.is_empty() => format!("the header {name}"),
        Some(Place::Header { name, prefix }) => format!("the header {name}, after `{prefix}`"),
        _ => format!("only the {} in its URL", found.label),
    };
    // A shim's header may have been filled in from a variable, whose name then serves.
    let own = entry.env.iter().find(|(_, value)| *value == found.value).map(|(name, _)| name.clone());
    let variable = own.unwrap_or_else(|| format!("{}_{}", draft.name, Words::of(&found.label).join("_")));
    let source = draft.source(&variable, &found.value, &origin);
    auth(found.place.as_ref(), &draft.secret(&source))
}

/// The file does not say whether a server with no credential is open or wants OAuth, and this serves for both.
fn login(url: &Url, settings: Option<&Json>, draft: &mut Draft) -> Table {
    let name = draft.name.clone();
    let mut oauth = table([("resource", url.as_str().into())]);
    let given = settings.unwrap_or(&Json::Null);
    if let Some(client) = given["clientid"].as_str().filter(|client| !draft.finder.is_in(client)) {
        oauth.insert("client_id".into(), client.into());
        if let Some(secret) = given["clientsecret"].as_str() {
            let source = draft.source(&format!("{name}_client_secret"), secret, "its OAuth client's secret");
            oauth.insert("client_secret".into(), source.into());
        }
    }
    let listed = given["scopes"].as_array().into_iter().flatten().filter_map(Json::as_str);
    let scopes = listed.chain(given["scopes"].as_str()).chain(given["scope"].as_str()).flat_map(str::split_whitespace);
    oauth.extend(
        Some(Vec::from_iter(scopes)).filter(|scopes| !scopes.is_empty()).map(|scopes| ("scopes".into(), scopes.into())),
    );
    let at_port = given["callbackport"].as_u64().map(|port| format!("http://localhost:{port}/callback"));
    let redirect = given["redirecturi"].as_str().map(String::from).or(at_port);
    oauth.extend(redirect.map(|url| ("redirect_url".into(), url.into())));
    if settings.is_none() {
        oauth.insert("optional".into(), true.into());
        draft.note(format!("if it asks for a login, run `strongroom login {name}` before `lock`"));
    } else {
        draft.note(format!("run `strongroom login {name}` before `lock`"));
    }
    draft.secrets.insert(name.clone(), format!("\n[secrets.{name}.oauth]\n{}", entries(&oauth)));
    auth(None, &name)
}
