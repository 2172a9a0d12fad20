//! Asks a server what it offers: for the lock, and to hold it to the lock.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use strongroom_protocol::listing::{
    self, Definition, Extras, List, MAX_INSTRUCTIONS_BYTES, MAX_TOOLS, Offer, PROMPTS, TEMPLATES, TOOLS,
};
use strongroom_protocol::{Check, Digest, Failure};
use tokio::time::timeout;

use super::client::{Client, malformed};
use super::greeting::Greeting;
use super::message::{METHOD_NOT_FOUND, ServerError};
use crate::peer::Peer;

const MAX_LISTING_BYTES: usize = strongroom_protocol::deployment::MAX_BYTES;
/// A listing is read into a tree, where a value can take 600 bytes however short its text is.
const MAX_LISTING_VALUES: usize = 400_000;
/// For a list that a server can do without. Some servers never answer a request that they do not know.
const OPTIONAL_LIST_TIME: Duration = Duration::from_secs(15);

impl Client {
    /// Greets the server, and returns all that it offers.
    pub(super) async fn offer(&mut self, peer: &dyn Peer) -> Result<Offer, Failure> {
        let greeting = match self.greet(peer).await? {
            Ok(greeting) => Ok(greeting),
            Err(refusal) => {
                let discovered = self.request(peer, "server/discover", json!({})).await?;
                discovered.map(|greeting| Greeting::read(&greeting)).map_err(|_| refusal)
            }
        };
        let mut warnings = Vec::new();
        let (greeting, tools) = match greeting {
            // If it has no list either, it has said why at the handshake.
            Err(refusal) => (Greeting::default(), self.list(peer, &TOOLS).await?.map_err(|_| refusal)?),
            Ok(greeting)
                if !greeting.declares("tools") && ["resources", "prompts"].iter().any(|c| greeting.declares(c)) =>
            {
                (greeting, self.list_if_any(peer, &TOOLS, &mut Vec::new()).await)
            }
            Ok(greeting) => (greeting, unless_unknown(self.list(peer, &TOOLS).await?)?),
        };
        let mut extras = Extras {
            resources: greeting.declares("resources"),
            subscriptions: greeting.takes_subscriptions(),
            ..Extras::default()
        };
        if greeting.declares("prompts") {
            extras.prompts = self.list_if_any(peer, &PROMPTS, &mut warnings).await;
        }
        if extras.resources {
            extras.templates = self.list_if_any(peer, &TEMPLATES, &mut warnings).await;
        }
        // The first revision has completion, and no way to declare it.
        extras.completion = (greeting.declares("completions") || greeting.is_of_first_revision)
            && !(extras.prompts.is_empty() && extras.templates.is_empty());
        extras.instructions = greeting.instructions.filter(|text| !text.trim().is_empty());
        if extras.instructions.take_if(|text| text.len() > MAX_INSTRUCTIONS_BYTES).is_some() {
            warnings.push(format!("its instructions are left out, as they pass {MAX_INSTRUCTIONS_BYTES} bytes"));
        }
        Ok(Offer { tools, extras, warnings })
    }

    async fn list_if_any(&self, peer: &dyn Peer, list: &List, warnings: &mut Vec<String>) -> Vec<Definition> {
        let listed = match timeout(OPTIONAL_LIST_TIME, self.list(peer, list)).await {
            Ok(listed) => listed.and_then(unless_unknown).map_err(|failure| failure.message),
            Err(_) => Err("the server does not answer".into()),
        };
        let named = listed.and_then(|listed| list.by_name(listed));
        let named = named.inspect_err(|why| warnings.push(format!("its {}s are left out: {why}", list.noun)));
        named.unwrap_or_default().into_values().collect()
    }

    async fn list(&self, peer: &dyn Peer, list: &List) -> Result<Result<Vec<Definition>, ServerError>, Failure> {
        let (mut items, mut params, mut bytes, mut values) = (Vec::new(), json!({}), 0, 0);
        let what = format!("list of {}s", list.noun);
        for _ in 0..MAX_TOOLS {
            let page = match self.request(peer, list.method, params).await? {
                Ok(page) => page,
                Err(error) => return Ok(Err(error)),
            };
            bytes += page.get().len();
            values += page.get().matches(['{', '[', ',']).count();
            if bytes > MAX_LISTING_BYTES || values > MAX_LISTING_VALUES {
                let limits = format!("{MAX_LISTING_BYTES} bytes or {MAX_LISTING_VALUES} values");
                return Err(Failure::tool(Check::Server, format!("the server's {what} does not end within {limits}")));
            }
            let malformed = || malformed(&format!("a {what}"));
            let mut page: Definition = serde_json::from_str(page.get()).map_err(|_| malformed())?;
            // Go writes an empty list as null.
            let listed =
                serde_json::from_value::<Option<Vec<Definition>>>(page.remove(list.member).ok_or_else(malformed)?);
            items.extend(listed.map_err(|_| malformed())?.unwrap_or_default());
            match page.get("nextCursor").and_then(Value::as_str).filter(|cursor| !cursor.is_empty()) {
                Some(cursor) => params = json!({ "cursor": cursor }),
                None => return Ok(Ok(items)),
            }
        }
        Err(Failure::tool(Check::Server, format!("the server's {what} does not end")))
    }

    /// A server with no tools pinned has none that can be called, and so is not asked.
    pub(super) async fn check_tools(&self, peer: &dyn Peer, pinned: &BTreeMap<String, Digest>) -> Result<(), Failure> {
        self.connection.state().listing_changed = false;
        if pinned.is_empty() {
            return Ok(());
        }
        // Until it has passed, as the call that waits for this may be cancelled.
        let mut doubt = Doubt(Some(self));
        let listed = self.named(peer, &TOOLS).await?;
        pinned.iter().try_for_each(|(name, digest)| check(&listed, name, digest))?;
        if listed.len() > pinned.len() {
            return Err(changed("the server lists a tool that the lock does not pin"));
        }
        doubt.0 = None;
        Ok(())
    }

    pub(super) async fn check_prompt(&self, peer: &dyn Peer, pinned: &Definition) -> Result<(), Failure> {
        let name = PROMPTS.name_of(pinned).unwrap_or_default();
        check(&self.named(peer, &PROMPTS).await?, name, &listing::digest(pinned))
    }

    async fn named(&self, peer: &dyn Peer, list: &List) -> Result<BTreeMap<String, Definition>, Failure> {
        let named = list.by_name(self.list(peer, list).await??);
        named.map_err(|_| changed(&format!("the server's list of {}s is malformed", list.noun)))
    }
}

struct Doubt<'a>(Option<&'a Client>);

impl Drop for Doubt<'_> {
    fn drop(&mut self) {
        self.0.inspect(|client| client.connection.state().listing_changed = true);
    }
}

fn unless_unknown(listed: Result<Vec<Definition>, ServerError>) -> Result<Vec<Definition>, Failure> {
    listed.or_else(|error| if error.code == METHOD_NOT_FOUND { Ok(Vec::new()) } else { Err(error.into()) })
}

/// Names nothing that is not pinned: the agent reads this, and a name can carry instructions too.
fn check(listed: &BTreeMap<String, Definition>, name: &str, pinned: &Digest) -> Result<(), Failure> {
    match listed.get(name) {
        None => Err(changed(&format!("the server no longer lists `{name}`"))),
        Some(item) if listing::has_digest(item, pinned) => Ok(()),
        Some(_) => Err(changed(&format!("the server describes `{name}` otherwise than the lock pins"))),
    }
}

fn changed(what: &str) -> Failure {
    Failure::refused(Check::Listing, format!("{what}; review what it offers with `strongroom lock`"))
}
