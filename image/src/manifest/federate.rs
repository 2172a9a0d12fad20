//! `federate` under `[secrets]`: the broker's word that the deployment has attested, and where that is exchanged.

use std::collections::BTreeMap;
use std::time::Duration;

use strongroom_protocol::minting::{Endpoint, Exchange, Federated, Recipe};

use super::endpoint::{self, word};
use super::node::{Node, Read, Table};
use super::secret::MintedSource;

const GOOGLE_SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";

pub(super) fn read(node: &Node) -> Read<MintedSource> {
    let members = node.members()?;
    let with = members.iter().find(|(key, _)| *key == "with");
    let with = with.map(|(_, with)| with.among("service", ["aws", "google", "entra"])).transpose()?;
    let table = |own: &[&str]| node.table(&[&["with", "audience", "url", "ca", "dial"], own].concat());
    let federated = match with.as_deref() {
        Some("aws") => aws(&table(&["role", "duration"])?)?,
        Some("google") => google(&table(&["scopes", "service_account"])?)?,
        Some(_) => entra(&table(&["tenant", "client_id", "scopes"])?)?,
        None => Federated { audience: word(node.table(&["with", "audience"])?.required("audience")?)?, exchange: None },
    };
    Ok(MintedSource { recipe: Recipe::Federated(federated), credentials: BTreeMap::new(), login: None })
}

fn exchanged(table: &Table, usual_audience: &str, usual_url: &str, exchange: Exchange) -> Read<Federated> {
    let audience = table.optional("audience", word)?.unwrap_or_else(|| usual_audience.into());
    let endpoint = endpoint::read(table, endpoint::url_or(table, usual_url)?)?;
    Ok(Federated { audience, exchange: Some((endpoint, exchange)) })
}

fn aws(table: &Table) -> Read<Federated> {
    let role = table.required("role")?;
    if !role.text()?.starts_with("arn:") {
        return Err(role.error("expected the role's ARN, such as \"arn:aws:iam::123456789012:role/agent\""));
    }
    let duration =
        table.optional("duration", |node| node.duration(Duration::from_mins(15)..=Duration::from_hours(12)))?;
    let exchange = Exchange::Aws { role: word(role)?, duration_seconds: duration.map_or(3600, |time| time.as_secs()) };
    exchanged(table, "sts.amazonaws.com", "https://sts.amazonaws.com/", exchange)
}

fn google(table: &Table) -> Read<Federated> {
    let audience = table.required("audience")?;
    if !audience.text()?.starts_with("//") {
        let example = "//iam.googleapis.com/projects/NUMBER/locations/global/workloadIdentityPools/POOL/providers/NAME";
        return Err(audience.error(format!("expected the pool's provider, such as \"{example}\"")));
    }
    let scopes = if table.get("scopes").is_some() { some_scopes(table)? } else { vec![GOOGLE_SCOPE.into()] };
    let exchange = Exchange::Google { scopes, service_account: table.optional("service_account", service_account)? };
    exchanged(table, audience.text()?, "https://sts.googleapis.com/v1/token", exchange)
}

/// Its address alone, or a table with that as `email`.
fn service_account(node: &Node) -> Read<Endpoint> {
    const USUAL_URL: &str = "https://iamcredentials.googleapis.com";
    let path =
        |email| segment(email).map(|email| format!("/v1/projects/-/serviceAccounts/{email}:generateAccessToken"));
    if !node.is_table() {
        return Ok(Endpoint { url: format!("{USUAL_URL}{}", path(node)?), ca: Vec::new(), dial: None });
    }
    let table = node.table(&["email", "url", "ca", "dial"])?;
    let mut url = endpoint::url_or(&table, USUAL_URL)?;
    url.set_path(&format!("{}{}", url.path().trim_end_matches('/'), path(table.required("email")?)?));
    endpoint::read(&table, url)
}

fn entra(table: &Table) -> Read<Federated> {
    let url = format!("https://login.microsoftonline.com/{}/oauth2/v2.0/token", segment(table.required("tenant")?)?);
    let exchange = Exchange::Entra { client_id: word(table.required("client_id")?)?, scopes: some_scopes(table)? };
    exchanged(table, "api://AzureADTokenExchange", &url, exchange)
}

fn some_scopes(table: &Table) -> Read<Vec<String>> {
    let (node, scopes) = (table.required("scopes")?, endpoint::scopes(table)?);
    if scopes.is_empty() { Err(node.error("list at least one scope")) } else { Ok(scopes) }
}

/// A name that becomes part of a URL's path.
fn segment(node: &Node) -> Read<String> {
    let text = word(node)?;
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.@".contains(&byte));
    if is_plain && !text.starts_with('.') {
        Ok(text)
    } else {
        Err(node.error("expected letters, digits, `-`, `_`, `.` and `@`"))
    }
}
