//! Programs that only pass MCP on to a remote server, which the gateway can reach by itself.

use serde_json::json;

use super::Program;
use crate::import::finding::header_line;
use crate::import::reading::{Entry, secret_reference};
use crate::import::words::is_among;

const SHIMS: &str = "mcp-remote mcp-proxy supergateway mcp-remote-client mcp-remote-proxy fastmcp-remote \
    @pyroprompts/mcp-stdio-to-streamable-http-adapter ghcr.io/sparfenyuk/mcp-proxy supercorp/supergateway";
const STRIPE: &str = "https://mcp.stripe.com";

pub(super) fn remote(program: &Program, entry: &Entry) -> Result<Option<Entry>, String> {
    let variable = |name: &str| program.env.iter().rfind(|(own, _)| own == name).map(|(_, value)| value.as_str());
    let words = Vec::from_iter(program.args.iter().flat_map(|word| match word.split_once('=') {
        Some((option, value)) if option.starts_with("--") => vec![option, value],
        _ => vec![word.as_str()],
    }));
    let after =
        |options: &'static str| words.windows(2).filter(move |pair| is_among(pair[0], options)).map(|pair| pair[1]);
    let bearer = |token: &str| ("Authorization".to_owned(), format!("Bearer {token}"));
    let mut remote = Entry { command: Vec::new(), env: program.env.clone(), ..entry.clone() };

    if is_among(&program.package, "@stripe/mcp mcp/stripe") {
        let inherited = secret_reference("STRIPE_SECRET_KEY");
        remote.headers.push(bearer(after("--api-key").next().or(variable("STRIPE_SECRET_KEY")).unwrap_or(&inherited)));
        remote.headers.extend(after("--stripe-account").map(|account| ("Stripe-Account".into(), account.into())));
        return Ok(Some(Entry { url: Some(STRIPE.into()), ..remote }));
    }
    if !is_among(&program.package, SHIMS) {
        return Ok(None);
    }
    let is_url = |word: &&str| word.starts_with("https://") || word.starts_with("http://");
    let url = words.iter().copied().find(is_url).or(variable("URI")).or(variable("SSE_URL"));
    remote.url = Some(url.ok_or("it is a proxy with no remote server's URL; import the server behind it")?.into());
    remote.is_sse = words.contains(&"--sse") || after("--transport").any(|kind| is_among(kind, "sse sse-only"));
    for (at, _) in words.iter().enumerate().filter(|(_, word)| is_among(word, "--header --headers -H")) {
        // mcp-proxy takes a header's name and value as two words.
        let two_words = || Some((*words.get(at + 1)?, *words.get(at + 2)?));
        let header = words.get(at + 1).and_then(|line| header_line(line)).or_else(two_words);
        remote.headers.extend(header.map(|(name, value)| (name.into(), value.into())));
    }
    let token = after("--oauth2Bearer").next().or(variable("API_ACCESS_TOKEN")).or(variable("BEARER_TOKEN"));
    remote.headers.extend(token.map(bearer));
    if let Some(client) = after("--static-oauth-client-info").next() {
        let client: serde_json::Value = serde_json::from_str(client).unwrap_or_default();
        remote.oauth = Some(json!({ "clientid": client["client_id"], "clientsecret": client["client_secret"] }));
    }
    Ok(Some(remote))
}
