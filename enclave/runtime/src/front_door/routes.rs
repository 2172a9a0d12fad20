//! What a known caller can ask at the front door.

use std::collections::BTreeSet;
use std::sync::Arc;

use http::{HeaderMap, Method, Request, StatusCode, Uri};
use hyper::body::Incoming;
use serde_json::json;
use strongroom_protocol::call::{Credentials, MAX_INPUT_BYTES, Placement};
use strongroom_protocol::deployment::{Deployment, Kind, Lifetime, Role};
use strongroom_protocol::front_door::header::{CONVERSATION, LABELS, PLACEMENT};
use strongroom_protocol::labels::Labels;
use strongroom_protocol::personal::{self, Answer};
use strongroom_protocol::{Check, Failure, Secret};

use crate::agents::{Asker, Upward};
use crate::budget::Share;
use crate::conversation::Conversation;
use crate::labels::Carrier;
use crate::needs::Needs;
use crate::placement::Decline;
use crate::reception::Reception;
use crate::roster::Known;
use crate::web::tools::{Called, Requester, Running, own_name};
use crate::web::{self, Reply};

const MAX_NAME_BYTES: usize = 64;

/// One request of a caller.
struct Visit<'a> {
    reception: &'a Reception,
    known: &'a Arc<Known>,
    credentials: Arc<Credentials>,
    /// Empty if the request names none.
    conversation: String,
    /// What the client says that its conversation has.
    labels: Labels,
}

pub(super) async fn serve(
    reception: &Reception,
    known: &Arc<Known>,
    credentials: Arc<Credentials>,
    request: Request<Incoming>,
) -> Reply {
    let (conversation, labels) = (conversation_in(request.headers())?, labels_in(request.headers())?);
    let visit = Visit { reception, known, credentials, conversation, labels };
    let decline = visit.decline(request.uri(), placement_in(request.headers())?);
    if let Some((name, target)) = web::agent_in(request.uri()).filter(|_| decline.is_none()) {
        return reception.agents.ask(visit.asker(), name, target, request).await;
    }
    let path = request.uri().path().to_owned();
    // Held, so that its labels can be read afterwards whatever else begins meanwhile.
    let carrier = visit.carrier();
    let reply = match (decline, web::name_in(&path, "/tools/")) {
        (Some(decline), _) => visit.turn_away(decline, request).await,
        (None, Some(tool)) => web::tools::serve(&visit, tool, request).await,
        (None, None) if path == "/mcp" => web::mcp::serve(&visit, request).await,
        (None, None) => visit.own(&path, request).await,
    };
    let mut response = reply.unwrap_or_else(web::refusal);
    response.headers_mut().insert(LABELS, carrier.labels().to_string().parse().expect("labels fit a header"));
    Ok(response)
}

fn conversation_in(headers: &HeaderMap) -> Result<String, Failure> {
    let name = headers.get(CONVERSATION).map(|name| name.as_bytes()).unwrap_or_default();
    if name.len() > MAX_NAME_BYTES || !name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte)) {
        let message = format!("a conversation's name has up to {MAX_NAME_BYTES} letters, digits, `-` and `_`");
        return Err(Failure::usage(Check::Request, message));
    }
    Ok(String::from_utf8_lossy(name).into())
}

fn labels_in(headers: &HeaderMap) -> Result<Labels, Failure> {
    headers.get_all(LABELS).iter().try_fold(Labels::NONE, |all, value| {
        let labels = value.to_str().ok().and_then(|names| names.parse().ok());
        let unknown = || Failure::usage(Check::Request, "a conversation's labels are `private` and `untrusted`");
        labels.map(|labels| all | labels).ok_or_else(unknown)
    })
}

fn placement_in(headers: &HeaderMap) -> Result<Option<Placement>, Failure> {
    let Some(name) = headers.get(PLACEMENT) else { return Ok(None) };
    let known = Placement::ALL.into_iter().find(|placement| name == placement.name());
    known.map(Some).ok_or_else(|| Failure::usage(Check::Request, "a request's placement is `spread` or `home`"))
}

impl Visit<'_> {
    /// Only calls are declined. A caller can still ask a draining enclave for its receipts and labels.
    fn decline(&self, uri: &Uri, placement: Option<Placement>) -> Option<Decline> {
        let (deployment, caller) = (self.deployment(), &self.known.name);
        let tool = web::name_in(uri.path(), "/tools/").map(|tool| own_name(self.tools(), tool));
        let needs = match tool.or_else(|| web::agent_in(uri).map(|(agent, _)| agent)) {
            Some(name) => Needs::of_granted(deployment, caller, &name),
            None if uri.path() == "/mcp" => Some(Needs::of_any(deployment, caller)),
            None => return None,
        };
        Decline::of(&self.reception.services, self.known, needs, placement)
    }

    async fn turn_away(&self, decline: Decline, request: Request<Incoming>) -> Reply {
        // A client that is cut off while it writes could not tell that nothing has run.
        web::read_body(request.into_body(), MAX_INPUT_BYTES, Some(&self.known.share)).await?;
        decline.wait().await;
        Ok(web::declined(decline.why, decline.failure))
    }

    fn carrier(&self) -> Arc<Carrier> {
        let carrier = self.known.labels_of(&self.conversation);
        carrier.take_on(self.labels);
        carrier
    }

    fn asker(&self) -> Asker {
        let labels = if self.conversation.is_empty() { Carrier::with(self.labels) } else { self.carrier() };
        let conversation = self.known.enrol(Conversation::unheard(&self.known.name, None, labels));
        Asker { known: self.known.clone(), conversation, upward: Upward::Kept(self.credentials.clone()) }
    }

    /// The paths for what is held for the caller.
    async fn own(&self, path: &str, request: Request<Incoming>) -> Reply {
        let Self { reception, known, .. } = *self;
        let (group, name) = path.get(1..).map(|path| path.split_once('/').unwrap_or((path, ""))).unwrap_or_default();
        let change = match (group, name.is_empty(), request.method().clone()) {
            ("caller", true, Method::GET) => return self.describe().await,
            ("caller", true, Method::HEAD) => return Ok(web::empty(StatusCode::OK)),
            ("caller", true, Method::DELETE) => personal::Request::Forget,
            ("caller", true, _) => return Err(web::no_such_method("GET, HEAD and DELETE")),
            ("secrets", false, Method::PUT) => {
                let value = web::read_body(request.into_body(), personal::MAX_VALUE_BYTES, None).await?;
                personal::Request::Set { secret: name.into(), value: Secret::new(value) }
            }
            ("secrets", false, Method::DELETE) => personal::Request::Unset { secret: name.into() },
            ("secrets", false, _) => return Err(web::no_such_method("PUT and DELETE")),
            ("receipts", false, Method::GET) => {
                // Each boot numbers its receipts from 1.
                let wanted = request.uri().query().and_then(|query| query.strip_prefix("enclave="));
                if wanted.is_some_and(|wanted| wanted != reception.services.key.public().id()) {
                    let message = "another enclave had this receipt; fetch one soon after its response, from the same";
                    return Err(Failure::usage(Check::NoReceipt, message));
                }
                let receipt = reception.agents.receipts.fetch(&known.name, name).await?;
                return Ok(web::json(&receipt, ()));
            }
            ("receipts", false, _) => return Err(web::no_such_method("GET")),
            ("sandboxes", false, Method::DELETE) => {
                let unknown = || Failure::refused(Check::Tool, format!("caller `{}` has no such agent", known.name));
                reception.agents.end_sandbox(self.agents().find(|own| *own == name).ok_or_else(unknown)?, &known.name);
                return Ok(web::empty(StatusCode::NO_CONTENT));
            }
            ("sandboxes", false, _) => return Err(web::no_such_method("DELETE")),
            _ => return Err(web::no_such_path()),
        };
        reception.personal(known, change).await.map(|_| web::empty(StatusCode::NO_CONTENT))
    }

    fn agents(&self) -> impl Iterator<Item = &String> {
        self.tools().iter().filter(|name| self.deployment().tools[*name].role == Role::Agent)
    }

    async fn describe(&self) -> Reply {
        let secrets = match self.reception.personal(self.known, personal::Request::List).await? {
            Answer::Secrets(secrets) => secrets,
            _ => Default::default(),
        };
        let (tools, agents) = (web::mcp::definitions(self, str::to_owned), Vec::from_iter(self.agents()));
        Ok(web::json(&json!({ "name": self.known.name, "tools": tools, "agents": agents, "secrets": secrets }), ()))
    }
}

impl Requester for Visit<'_> {
    fn deployment(&self) -> &Deployment {
        &self.reception.services.deployment
    }

    fn tools(&self) -> &BTreeSet<String> {
        &self.deployment().caller(&self.known.name).tools
    }

    fn share(&self) -> Option<&Share> {
        Some(&self.known.share)
    }

    async fn call(&self, tool: String, input: String) -> Result<Called, Failure> {
        let deployment = self.deployment();
        // A file may come in several pieces.
        let leaves_something = match deployment.tools.get(&tool).map(|tool| &deployment.programs[&tool.program].kind) {
            Some(Kind::Server(server)) => server.lifetime == Lifetime::Session,
            kind => kind == Some(&Kind::Files),
        };
        let conversation = self.known.conversation(&self.conversation, leaves_something);
        conversation.session().labels.take_on(self.labels);
        let running = Running::start(&self.reception.dispatcher, self.known, conversation, (tool, input), |_| {})?;
        running.finish(Some(&self.credentials)).await
    }
}
