//! Checks an HTTP request, and leaves it as it will be sent, with the places of its credentials empty.

use std::sync::Arc;

use bytes::Bytes;
use http::request::Parts;
use hyper::body::Body as _;
use strongroom_protocol::deployment::Http;
use strongroom_protocol::rules::{self, BodyKind, Denied, Granted, Rule};
use strongroom_protocol::{Check, labels};
use tokio::sync::Semaphore;

use super::aws::Signing;
use super::error::HttpError;
use super::message::{Body, whole};
use super::site::Site;
use super::{approval, handshake, head, held, overrides, places};
use crate::account::{Account, Actor, Requester, restrained};
use crate::credential::sigv4::MAX_CHUNK_BYTES;
use crate::credential::steps::{Permit, Request};

pub(super) struct HttpRequest<'a> {
    site: &'a Site,
    memory: Arc<Semaphore>,
    account: Arc<dyn Account>,
    pub(super) head: Parts,
    pub(super) body: Body,
    /// The same body, if it has been read whole.
    pub(super) held: Option<Bytes>,
    /// `None` if there is no body.
    pub(super) kind: Option<BodyKind>,
    pub(super) signing: Option<Signing>,
}

impl<'a> HttpRequest<'a> {
    pub(super) fn new(site: &'a Site, head: Parts, body: Body, requester: &Requester) -> Self {
        let held = body.is_end_stream().then(Bytes::new);
        let Requester { memory, account, .. } = requester.clone();
        Self { site, memory, account, head, body, held, kind: None, signing: None }
    }

    fn granted<'g>(&self, actor: &'g Actor) -> Result<&'g Http, Denied> {
        let Site { upstream, origin, .. } = self.site;
        let (name, granted) = rules::upstream_for(actor.deployment.upstreams_of(actor.grants()), origin)?;
        granted.service.http().filter(|_| name == upstream).ok_or_else(|| Denied::Host(origin.host.clone()))
    }

    /// Shows the request to the rules.
    fn show<T>(&self, look: impl FnOnce(rules::Request<'_>) -> T) -> T {
        let headers = self.head.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
        look(rules::Request {
            host: &self.site.origin.host,
            aws_service: self.signing.as_ref().map(Signing::service),
            method: self.head.method.as_str(),
            target: places::target(&self.head),
            headers: &Vec::from_iter(headers),
            body: self.held.as_deref(),
        })
    }

    fn decide<'g>(&self, http: &'g Http) -> Result<Granted<'g>, Denied> {
        let decide = || self.show(|request| rules::decide(&self.site.upstream, http, request));
        held::work_on(self.held.as_deref().unwrap_or_default(), decide)
    }

    /// Reads the whole body, unless that has been done.
    async fn hold(&mut self, purpose: &str) -> Result<Bytes, HttpError> {
        if self.held.is_none() {
            let bytes = held::read(std::mem::take(&mut self.body), &self.memory, purpose).await?;
            self.set_body(bytes);
        }
        Ok(self.held.clone().unwrap_or_default())
    }

    fn set_body(&mut self, bytes: Bytes) {
        places::set_length(&mut self.head, bytes.len());
        self.body = whole(bytes.clone());
        self.held = Some(bytes);
    }

    async fn clear_places(&mut self, http: &Http) -> Result<(), HttpError> {
        if http.signs_for_aws() {
            self.signing = Some(Signing::take(&mut self.head, &self.site.origin.host)?);
        }
        places::clear_headers(&mut self.head, &http.auth);
        places::clear_target(&mut self.head, &http.auth)?;
        let kind = self.show(|request| request.body_kind());
        // An empty form is still a form.
        let is_form = kind == BodyKind::Form && !self.head.method.is_safe();
        self.kind = (!self.body.is_end_stream() || is_form).then_some(kind);
        if self.kind.is_some() && rules::body_fields(&http.auth, kind).next().is_some() {
            let body = self.hold("to add the credential").await?;
            self.set_body(held::work_on(&body, || places::clear_body(body.clone(), &http.auth, kind))?);
        }
        Ok(())
    }

    async fn prepare_signing(&mut self) -> Result<(), HttpError> {
        match &mut self.signing {
            Some(signing) if signing.needs_body() => _ = self.hold("to sign it; send `x-amz-content-sha256`").await?,
            // A body that is held counts already, and waiting for more could wait for ever.
            Some(signing) if signing.has_signed_chunks() && self.held.is_none() => {
                signing.memory = Some(held::reserve(&self.memory, MAX_CHUNK_BYTES).await);
            }
            _ => {}
        }
        Ok(())
    }
}

fn only_reads(rule: &Rule) -> HttpError {
    let remedy = "add a rule that names the socket's path, such as \"GET /ws\", or meet that rule's conditions";
    HttpError::forbidden(Check::Allow, format!("\"{rule}\" only reads, and a tool can write on a WebSocket; {remedy}"))
}

impl Request for HttpRequest<'_> {
    type Error = HttpError;

    async fn check(&mut self, actor: &Actor) -> Result<Permit, HttpError> {
        let http = self.granted(actor)?;
        let at_start = actor.is_starting().then(|| http.at_start());
        let http = at_start.as_ref().unwrap_or(http);
        let has_body = !self.body.is_end_stream();
        head::check_unambiguous(&self.head, self.site)?;
        let socket_rules = handshake::asks_for_socket(&self.head.headers).then(|| handshake::rules_of(http));
        if socket_rules.is_some() {
            handshake::check_request(&self.head, has_body)?;
        }
        // The tool's `Connection` header could strip what the rules look at, so this comes before them.
        head::rewrite(&mut self.head, &self.body, self.site, &actor.keyring.scrubber)?;
        self.clear_places(http).await?;
        if self.show(|request| rules::reads_body(http, request)) {
            self.hold("for a rule that looks at it").await?;
        }
        let mut granted = self.decide(http).map_err(|denied| match denied {
            Denied::NoRule { upstream, .. } if at_start.is_some() => Denied::NoStartupRule { upstream },
            other => other,
        })?;
        if let Some(rules) = &socket_rules {
            granted = self.decide(rules).map_err(|denied| match denied {
                Denied::NoRule { .. } => only_reads(granted.rule),
                other => other.into(),
            })?;
        }
        rules::check_places(&http.auth, places::target(&self.head), self.kind, None)?;
        self.prepare_signing().await?;
        match &self.held {
            Some(bytes) => overrides::screen_whole(&self.head, bytes).await?,
            None => self.body = overrides::screen(&self.head, std::mem::take(&mut self.body)).await?,
        }
        let is_read = self.head.method.is_safe() && !has_body && !head::opens_channel(&self.head);
        let is_query = granted.rule.is_for_queries() && self.held.is_some() && socket_rules.is_none();
        let is_way_out = actor.deployment.upstreams[&self.site.upstream].is_way_out(!is_read && !is_query);
        let is_held_back = is_way_out && self.account.is_restrained();
        if is_held_back && socket_rules.is_some() {
            return Err(restrained("it opens no WebSocket").into());
        }
        if !granted.needs_approval && !is_held_back {
            if is_way_out && self.held.is_none() {
                self.body = approval::cut_if_restrained(std::mem::take(&mut self.body), self.account.clone());
            }
            return Ok(Permit { may_write: !is_read, ask: None });
        }
        let bytes = approval::hold(&mut self.body).await?;
        let url = self.site.url(&self.head.uri);
        let rule = if is_held_back { labels::RULE.into() } else { granted.rule.to_string() };
        let ask = approval::describe(actor, &self.site.upstream, rule, &url, &self.head, &bytes)?;
        Ok(Permit { may_write: true, ask: Some(ask) })
    }

    fn upstream(&self) -> &str {
        &self.site.upstream
    }

    fn host(&self) -> &str {
        &self.site.origin.host
    }

    fn method(&self) -> &str {
        self.head.method.as_str()
    }

    fn path(&self) -> &str {
        self.head.uri.path()
    }
}
