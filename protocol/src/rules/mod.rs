//! Which HTTP requests and database logins a tool may make. The gateway and `explain` both decide here.

mod aws;
mod condition;
mod denied;
mod fields;
mod graphql;
mod json;
mod login;
mod origin;
mod pairs;
mod pattern;
mod places;
mod request;
mod target;
mod wanted;

pub use condition::{Conditions, Operation};
pub use denied::Denied;
pub use fields::{BodyKind, Request};
pub use json::Members;
pub use login::*;
pub use origin::{Origin, is_host_name, is_public};
pub use pairs::{is_same_name, without_field};
pub use pattern::{Rule, RuleError};
pub use places::{body_fields, check_places, secret_in_path, without_credentials};
pub use request::{Granted, decide, reads_body, upstream_for};
pub use target::{MAX_TARGET_BYTES, is_method_parameter};
pub use wanted::{AT_START, Wanted, table_header};
