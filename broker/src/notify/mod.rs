//! Tells people, through webhooks, that a request waits for approval.

mod delivery;
mod message;
mod signature;
mod webhook;

pub(crate) use self::delivery::run;
pub use self::message::Part;
pub use self::signature::WebhookKey;
pub use self::webhook::{Webhook, WebhookSettings, Webhooks};
