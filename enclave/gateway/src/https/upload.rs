//! Stops sending a body that the upstream has refused.
//!
//! An upstream may answer with an error, and then neither read nor close. A tool on HTTP/2 would wait for ever for
//! room to end its body.

use std::sync::{Arc, Mutex};

use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Body as _;

use super::message::Body;
use super::tasks::Tasks;

/// The tasks of a connection, for as long as the body is being sent on it.
#[derive(Clone)]
pub(super) struct Upload(Arc<Mutex<Option<Tasks>>>);

impl Upload {
    /// `None` if the request has no body.
    pub(super) fn watch(request: &mut Request<Body>, tasks: &Tasks) -> Option<Self> {
        let upload = (!request.body().is_end_stream()).then(|| Self(Arc::new(Some(tasks.clone()).into())))?;
        Watch { upload: upload.clone(), closes: false }.attach(request.body_mut());
        Some(upload)
    }

    /// If the response is no success, and ends before the body does, the connection is closed then.
    pub(super) fn end_with(self, response: &mut Response<Body>) {
        if !response.status().is_success() {
            Watch { upload: self, closes: true }.attach(response.body_mut());
        }
    }
}

/// Acts when its body is dropped.
struct Watch {
    upload: Upload,
    closes: bool,
}

impl Watch {
    fn attach(self, body: &mut Body) {
        let unchanged = move |error| {
            let _held_with_the_body = &self;
            error
        };
        *body = std::mem::take(body).map_err(unchanged).boxed_unsync();
    }
}

impl Drop for Watch {
    /// Under the lock, so that a connection is never closed after it has gone on to another request.
    fn drop(&mut self) {
        let mut sending = self.upload.0.lock().expect("no panic holds an upload");
        if let Some(tasks) = sending.take().filter(|_| self.closes) {
            tasks.end();
        }
    }
}
