//! Which HTTP requests and PostgreSQL logins a tool may make. The gateway and `explain` both decide here.

mod denied;
mod login;
mod origin;
mod pattern;
mod request;
mod target;

pub use denied::Denied;
pub use login::{Login, decide_login};
pub use origin::Origin;
pub use pattern::{Rule, RuleError};
pub use request::{Granted, decide, decide_among};
pub use target::{MAX_TARGET_BYTES, is_method_parameter};
