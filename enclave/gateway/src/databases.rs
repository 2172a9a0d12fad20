//! Picks the proxy for a database.

use std::sync::Arc;

use strongroom_protocol::deployment::{Service, Upstream};

use crate::authority::{Authority, Error};
use crate::dial::Dialer;
use crate::postgres::PostgresProxy;
use crate::proxy::Proxy;

pub(crate) fn proxy(
    name: &str,
    upstream: &Upstream,
    authority: &Authority,
    dialer: Dialer,
) -> Result<Arc<dyn Proxy>, Error> {
    let origin = &upstream.origin;
    Ok(match &upstream.service {
        Service::Postgres(granted) => Arc::new(PostgresProxy::new(name, origin, &granted.database, authority, dialer)?),
        Service::Https(_) => return Err("it is not a database".into()),
    })
}
