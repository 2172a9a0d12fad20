//! One request of a conversation, on one checked connection.

use bytes::Bytes;
use http::header::{AUTHORIZATION, HOST};
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use strongroom_protocol::front_door::header;
use strongroom_protocol::labels::Labels;
use strongroom_protocol::{Check, Failure};

use super::lines::Line;
use super::tls;
use crate::Caller;
use crate::reach::lost;

impl Line {
    /// `None` if the connection closed before a byte had left.
    pub(super) async fn exchange(
        &mut self,
        mut request: Request<Bytes>,
        caller: &Caller,
        conversation: &HeaderValue,
    ) -> Result<Option<Response<Incoming>>, Failure> {
        if self.sender.ready().await.is_err() {
            return Ok(None);
        }
        let headers = request.headers_mut();
        headers.insert(HOST, HeaderValue::from_static(tls::HOST));
        headers.insert(AUTHORIZATION, self.enclave.authorization(caller)?);
        headers.insert(header::CONVERSATION, conversation.clone());
        match caller.labels() {
            Labels::NONE => headers.remove(header::LABELS),
            labels => headers.insert(header::LABELS, labels.to_string().try_into().expect("names fit a header")),
        };
        let request = request.map(|body| Full::new(body).map_err(Into::into).boxed_unsync());
        match self.sender.try_send_request(request).await {
            Ok(response) => {
                caller.add_labels(labels_in(response.headers(), header::LABELS)?);
                Ok(Some(response))
            }
            // hyper gives a request back only if it has written none of it.
            Err(mut error) => match error.take_message() {
                Some(_) => Ok(None),
                None => Err(lost(format!("{}; the request may have run, and was not sent again", error.into_error()))),
            },
        }
    }
}

pub(super) fn labels_in(headers: &HeaderMap, name: &str) -> Result<Labels, Failure> {
    let unknown = || Failure::usage(Check::Request, "Strongroom-Labels has a name that this release does not know");
    let mut given = headers.get_all(name).iter().map(|value| value.to_str().ok()?.parse::<Labels>().ok());
    given.try_fold(Labels::NONE, |all, more| Some(all | more?)).ok_or_else(unknown)
}
