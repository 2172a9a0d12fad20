//! Serves one agent of a verified enclave as if it ran on this machine. One run of it is one conversation.

mod guard;
mod message;
mod paths;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::header::UPGRADE;
use http::{Request, Response, Version};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use strongroom_client::{FrontDoor, Unfinished};
use strongroom_image::unknown_name;
use strongroom_project::stack::Visit;
use strongroom_protocol::{Check, Failure, deployment};

use self::message::Body;
use crate::destination::Route;
use crate::local_server::Token;

pub(crate) struct Proxy {
    pub(crate) token: Token,
    route: Route,
    agent: String,
    address: SocketAddr,
    door: Mutex<FrontDoor>,
}

impl Proxy {
    /// Asks the enclave at once, so that nothing is served unless it verifies and this caller may use the agent.
    pub(crate) async fn open(route: Route, agent: String, token: Token, address: SocketAddr) -> Result<Self, Failure> {
        let visit = route.visit().await?;
        let door = FrontDoor::new(route.newest(visit.as_ref()), route.caller.clone());
        let agents = agents_at(&door).await?;
        if !agents.contains(&agent) {
            let message = format!("{}; `agents` under [callers] grants one", unknown_name("agent", &agent, agents));
            return Err(Failure::refused(Check::Tool, message));
        }
        Ok(Self { token, route, agent, address, door: door.into() })
    }

    pub(crate) async fn answer(self: Arc<Self>, request: Request<Incoming>) -> http::Result<Response<Body>> {
        self.pass_on(request).await.or_else(|failure| message::error(&failure))
    }

    async fn pass_on(&self, mut request: Request<Incoming>) -> Result<Response<Body>, Failure> {
        guard::check(request.headers(), self.address)?;
        if !self.token.is_carried_by(&request) {
            return Err(Failure::refused(Check::Bearer, "send the proxy's token as `Authorization: Bearer`"));
        }
        let target = paths::inward(&self.agent, request.uri())?;
        *request.uri_mut() = target.try_into().map_err(|error| Failure::usage(Check::Request, error))?;
        *request.version_mut() = Version::HTTP_11;
        message::for_next_hop(request.headers_mut());
        let near = request.headers().contains_key(UPGRADE).then(|| hyper::upgrade::on(&mut request));

        let mut visit = self.route.visit().await?;
        let door = self.door_for(visit.as_ref());
        let mut response = door.send(request).await?;
        message::for_client(response.headers_mut(), &self.agent);
        if let Some((near, socket)) = near.zip(response.extensions_mut().remove::<Unfinished>()) {
            tokio::spawn(join(near, hyper::upgrade::on(&mut response), socket, visit.take()));
        }
        // While the body lasts, `up` keeps this enclave through any edit.
        let keeps_visit = move |error| {
            let _ = &visit;
            error
        };
        Ok(response.map(|body| body.map_err(keeps_visit).boxed_unsync()))
    }

    fn door_for(&self, visit: Option<&Visit>) -> FrontDoor {
        let newest = self.route.newest(visit);
        let mut door = self.door.lock().expect("no panic holds the front door");
        if *door.expected() != newest {
            *door = door.moved_to(newest);
        }
        door.clone()
    }
}

async fn join(near: OnUpgrade, far: OnUpgrade, socket: Unfinished, _visit: Option<Visit>) {
    if let Ok((near, far)) = tokio::try_join!(near, far) {
        let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(near), &mut TokioIo::new(far)).await;
    }
    socket.finish().await;
}

async fn agents_at(door: &FrontDoor) -> Result<Vec<String>, Failure> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Answer {
        Caller { agents: Vec<String> },
        Refusal { error: Failure },
    }

    let unreadable = |cause: &dyn ToString| {
        Failure::unavailable(Check::Connection, format!("the enclave did not list its agents: {}", cause.to_string()))
    };
    let request = Request::get("/caller").body(Empty::<Bytes>::new()).expect("the request is well formed");
    let body = Limited::new(door.send(request).await?.into_body(), deployment::MAX_BYTES).collect().await;
    match serde_json::from_slice(&body.map_err(|error| unreadable(&error))?.to_bytes()) {
        Ok(Answer::Caller { agents }) => Ok(agents),
        Ok(Answer::Refusal { error }) => Err(error),
        Err(error) => Err(unreadable(&error)),
    }
}
