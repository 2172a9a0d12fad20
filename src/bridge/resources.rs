//! The resources of all servers, as those of one.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use rmcp::ErrorData;
use rmcp::model::{ReadResourceRequestParams, ReadResourceResponse, ReadResourceResult, Resource, ResourceContents};
use serde::Deserialize;
use serde_json::{Value, json};
use strongroom_client::Fleet;
use strongroom_protocol::deployment::Role;
use strongroom_protocol::{Check, Failure};
use tokio::time::timeout;

use super::catalog::Catalog;
use super::directory::Address;
use super::exchange::{Request, Step};
use super::{Bridge, Context, results};

/// Of one server.
const MAX_RESOURCES: usize = 10_000;
const MAX_PAGES: usize = 100;
/// Clients wait a minute, and one server that hangs must not cost the others their place in the list.
const LISTING_TIME: Duration = Duration::from_secs(40);
const SERVERS_AT_ONCE: usize = 16;

impl Bridge {
    /// A server whose list cannot be had is left out.
    pub(super) async fn resources(&self) -> Result<Vec<Resource>, ErrorData> {
        let (client, catalog) = self.connected().await?;
        Ok(self.list_all(&client, &catalog).await)
    }

    async fn list_all(&self, client: &Fleet, catalog: &Catalog) -> Vec<Resource> {
        let listing = stream::iter(catalog.servers_with(Role::List)).map(|server| list(client, server));
        let mut lists = Vec::new();
        for (mut server, mut listed) in listing.buffered(SERVERS_AT_ONCE).collect::<Vec<_>>().await {
            // The other lists may have taken all of the caller's places.
            if listed.as_ref().is_err_and(|failure| failure.check == Check::Concurrency) {
                (server, listed) = list(client, server).await;
            }
            self.link().directory().asked.insert(server.clone());
            match listed {
                Ok(listed) => lists.push((server, listed)),
                // What it listed before stays its own, so that no other server is asked for that.
                Err(failure) => {
                    let why = strongroom_local::printable(&results::describe(&failure));
                    tracing::warn!(server, "its resources are left out: {why}");
                }
            }
        }
        self.link().directory().note_lists(lists)
    }

    pub(super) async fn locate(&self, uri: &str, client: &Fleet, catalog: &Catalog) -> Result<Address, ErrorData> {
        if let Some(address) = Address::qualified(uri).filter(|address| catalog.has(&address.server, Role::Read)) {
            return Ok(address);
        }
        let claimants = |may_guess| self.link().directory().claimants(uri, catalog, may_guess);
        let mut servers = claimants(false);
        let lacks_a_list = || self.link().directory().lacks_a_list(catalog);
        let is_unasked = catalog.servers_with(Role::List).iter().any(|it| !self.link().directory().asked.contains(it));
        if servers.is_empty() || (is_unasked && catalog.servers_with(Role::Read).len() > 1) {
            self.list_all(client, catalog).await;
            servers = claimants(!lacks_a_list());
        }
        one_of(servers, uri)
    }

    pub(super) async fn read(
        &self,
        request: ReadResourceRequestParams,
        context: &Context,
    ) -> Result<ReadResourceResponse, ErrorData> {
        let (client, catalog) = self.connected().await?;
        let address = self.locate(&request.uri, &client, &catalog).await?;
        let (name, input) = (Role::Read.name(&address.server, ""), json!({ "uri": address.uri }));
        let request = Request::new(name, &input, request.request_state, request.input_responses);
        let answer = match self.exchange(client, request, context).await? {
            Step::InputRequired(questions) => return Ok(questions.into()),
            Step::Failed(failure) => return Err(results::as_error(&failure)),
            Step::Answered(answer) => answer,
        };
        let mut result: ReadResourceResult = results::of_request(&answer)?;
        for contents in &mut result.contents {
            if let ResourceContents::TextResourceContents { uri, .. }
            | ResourceContents::BlobResourceContents { uri, .. } = contents
            {
                *uri = address.alike(uri);
            }
        }
        result.meta = results::meta_beside(&json!(result), &answer);
        Ok(result.into())
    }
}

pub(super) fn one_of(mut servers: BTreeSet<String>, uri: &str) -> Result<Address, ErrorData> {
    let choices = Vec::from_iter(servers.iter().map(|server| Address::show(server, uri, true)));
    match (servers.pop_first(), servers.is_empty()) {
        (Some(server), true) => Ok(Address { server, uri: uri.into(), is_qualified: false }),
        (Some(_), false) => {
            let message = format!("several servers have this resource; ask for one of {}", choices.join(", "));
            Err(ErrorData::invalid_params(message, None))
        }
        (None, _) => {
            let remedy = Address::show("SERVER", "URI", true);
            let message =
                format!("no server of this caller's is known to have this resource; to name one, ask for {remedy}");
            Err(ErrorData::resource_not_found(message, Some(json!({ "uri": uri }))))
        }
    }
}

async fn list(client: &Fleet, server: String) -> (String, Result<Vec<Resource>, Failure>) {
    let listed = timeout(LISTING_TIME, pages(client, &server)).await;
    (server, listed.unwrap_or_else(|_| Err(Failure::tool(Check::Server, "the server did not list them in time"))))
}

async fn pages(client: &Fleet, server: &str) -> Result<Vec<Resource>, Failure> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Page {
        resources: Vec<Value>,
        next_cursor: Option<String>,
    }

    let (name, mut resources, mut input) = (Role::List.name(server, ""), Vec::new(), json!({}));
    for _ in 0..MAX_PAGES {
        let result = client.call(&name, input.to_string(), None).await?.result;
        result.failure.map_or(Ok(()), Err)?;
        let page: Page = serde_json::from_slice(&result.output)
            .map_err(|_| Failure::tool(Check::Server, "the server's list is not as MCP defines it"))?;
        resources.extend(page.resources.into_iter().filter_map(|resource| serde_json::from_value(resource).ok()));
        match page.next_cursor.filter(|cursor| !cursor.is_empty()) {
            None if resources.len() <= MAX_RESOURCES => return Ok(resources),
            Some(cursor) if resources.len() < MAX_RESOURCES => input = json!({ "cursor": cursor }),
            _ => break,
        }
    }
    tracing::warn!(server, "only its first {MAX_RESOURCES} resources, or {MAX_PAGES} pages of them, are listed");
    resources.truncate(MAX_RESOURCES);
    Ok(resources)
}
