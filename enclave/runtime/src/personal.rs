//! What a broker holds for one caller.

use std::sync::Arc;

use strongroom_protocol::personal::{Answer, Request};
use strongroom_protocol::{Check, Failure};

use crate::services::Services;

/// Before a [`Request::Forget`], the caller's calls and sandboxes have ended, and its volumes here are closed.
pub(crate) async fn serve(_: &Arc<Services>, _caller: &str, request: Request) -> Result<Answer, Failure> {
    match request {
        Request::List => Ok(Answer::Secrets(Default::default())),
        Request::Forget => Ok(Answer::Done),
        _ => Err(Failure::usage(Check::CallerSecret, "this deployment has no `per_caller` secret")),
    }
}
