//! A running console, and requests to it.

use std::process::Command;

use reqwest::blocking::{Client, RequestBuilder};
use serde_json::Value;
use strongroom_test_support::{Daemon, WAIT_TIMEOUT};

pub(crate) struct Console {
    pub(crate) daemon: Daemon,
    /// As it was printed.
    pub(crate) url: String,
    pub(crate) origin: String,
    pub(crate) token: String,
}

impl Console {
    pub(crate) fn start(command: Command) -> Self {
        let daemon = Daemon::start(command);
        let url = daemon.line_with("ready").strip_prefix("ready: ").unwrap().to_string();
        let (origin, token) = url.split_once("/#token=").unwrap();
        Self { origin: origin.into(), token: token.into(), url, daemon }
    }

    pub(crate) fn get(&self, path: &str) -> RequestBuilder {
        client().get(format!("{}{path}", self.origin))
    }

    /// Without the token.
    pub(crate) fn post(&self, route: &str, body: &Value) -> RequestBuilder {
        client().post(format!("{}/api/{route}", self.origin)).json(body)
    }

    pub(crate) fn ask(&self, route: &str, body: &Value) -> RequestBuilder {
        self.post(route, body).bearer_auth(&self.token)
    }
}

fn client() -> Client {
    Client::builder().no_proxy().tls_certs_only([]).timeout(WAIT_TIMEOUT).build().unwrap()
}

#[track_caller]
pub(crate) fn answered(request: RequestBuilder) -> Value {
    let response = request.send().unwrap();
    let (status, answer) = (response.status(), response.json().unwrap());
    assert_eq!(status, 200, "{answer}");
    answer
}

/// Returns the message.
#[track_caller]
pub(crate) fn refused(request: RequestBuilder, status: u16, check: &str) -> String {
    let response = request.send().unwrap();
    let (actual, answer): (_, Value) = (response.status().as_u16(), response.json().unwrap());
    assert_eq!((actual, answer["check"].as_str()), (status, Some(check)), "{answer}");
    answer["message"].as_str().unwrap().into()
}
