//! What is to be minted for whom, and within which bounds.

use std::sync::Arc;

use strongroom_protocol::minting::{Endpoint, Lasting, Recipe};
use strongroom_protocol::{Check, Digest, Failure, Secret};

use super::answer::{Issued, NoToken};
use super::https::failed;
use super::issuer::{Attested, Issuer};
use super::reach::Reach;
use super::requests;
use crate::audit::Event;
use crate::clock::rfc3339;
use crate::grants::{Grants, Source, Sources};
use crate::token::Token;

const MAX_RECIPE_BYTES: usize = 1 << 20;
/// A shorter credential could stand in a token by chance.
const MIN_ECHO_BYTES: usize = 8;

/// What the broker's configuration says of minting.
#[derive(Default)]
pub struct Minting {
    pub reach: Reach,
    pub issuer: Option<Issuer>,
}

impl Minting {
    pub(super) fn issuer(&self) -> Result<&Issuer, Failure> {
        let message = "this broker issues no federated tokens; add [federation] to its configuration";
        self.issuer.as_ref().ok_or_else(|| Failure::refused(Check::Federation, message))
    }

    /// Refuses, at its push, what could never be minted.
    pub(crate) fn check(&self, source: &Source) -> Result<(), Failure> {
        if strongroom_protocol::wire::encode(source.recipe()).len() > MAX_RECIPE_BYTES {
            return Err(Failure::usage(Check::Push, format!("its table, with `ca`, is over {MAX_RECIPE_BYTES} bytes")));
        }
        for endpoint in source.recipe().endpoints() {
            self.reach.target(endpoint)?;
        }
        if matches!(source.recipe(), Recipe::Federated(_)) {
            self.issuer()?;
        }
        source.credential(Lasting::Key).map_or(Ok(()), |_| requests::key(source).map(drop))
    }
}

/// One minted secret of one deployment.
#[derive(Clone)]
pub(crate) struct Order {
    pub(crate) deployment: String,
    pub(crate) owner: Option<String>,
    pub(crate) secret: String,
    pub(crate) source: Arc<Source>,
    /// For a `per_caller` secret: the caller's name, and the key of its row.
    pub(crate) caller: Option<(String, Digest)>,
}

impl Order {
    pub(crate) fn all(deployment: &str, grants: &Grants, sources: Sources) -> Vec<Self> {
        let order = |(secret, source)| Self {
            deployment: deployment.into(),
            owner: grants.owner.clone(),
            secret,
            source,
            caller: None,
        };
        sources.into_iter().map(order).collect()
    }

    pub(super) fn caller_name(&self) -> Option<String> {
        self.caller.as_ref().map(|(name, _)| name.clone())
    }

    /// Refuses an answer that would pass on a lasting credential, as a token or in an error.
    pub(super) fn screen(
        &self,
        endpoint: &Endpoint,
        read: Result<Issued, NoToken>,
        refresh_tokens: &[&Secret],
    ) -> Result<Issued, Failure> {
        let echoes = |text: &[u8]| {
            let lasting = self.source.credentials().chain(refresh_tokens.iter().copied()).map(Secret::expose);
            let mut lasting = lasting.filter(|value| value.len() >= MIN_ECHO_BYTES);
            lasting.any(|value| text.windows(value.len()).any(|window| window == value))
        };
        match read {
            Ok(issued) if !echoes(issued.value.expose()) => Ok(issued),
            Err(cause) if !echoes(cause.to_string().as_bytes()) => Err(failed(&endpoint.url, cause)),
            _ => Err(failed(&endpoint.url, "its answer repeats a lasting credential")),
        }
    }

    pub(super) fn entry(&self, token: &Token, attested: Option<&Attested>) -> Event {
        let recipe = self.source.recipe();
        Event::Mint {
            secret: self.secret.clone(),
            caller: self.caller_name(),
            token: token.id.clone(),
            by: recipe.kind(),
            url: recipe.endpoints().last().map(|endpoint| endpoint.url.clone()),
            sub: attested.map(Attested::subject),
            expires: rfc3339(token.expires_ms),
        }
    }
}
