//! Picks the proxy for a database.

use std::sync::Arc;

use strongroom_protocol::deployment::{Service, Upstream};

use crate::authority::{Authority, Error};
use crate::database_proxy::Endpoint;
use crate::dial::Dialer;
use crate::mysql::MysqlProxy;
use crate::postgres::PostgresProxy;
use crate::proxy::Proxy;
use crate::redis::RedisProxy;

pub(crate) fn proxy(
    name: &str,
    upstream: &Upstream,
    authority: &Authority,
    dialer: Dialer,
) -> Result<Arc<dyn Proxy>, Error> {
    let endpoint = |scheme, granted, protocols: &[&str]| {
        let acceptor = authority.acceptor(&upstream.origin.host, protocols)?;
        Ok::<_, Error>(Endpoint::new(name, scheme, upstream, granted, acceptor, dialer))
    };
    Ok(match &upstream.service {
        Service::Postgres(granted) => Arc::new(PostgresProxy::new(endpoint("postgres", granted, &["postgresql"])?)),
        Service::Mysql(granted) => Arc::new(MysqlProxy(endpoint("mysql", granted, &[])?)),
        Service::Redis(granted) => Arc::new(RedisProxy(endpoint("rediss", granted, &[])?)),
        Service::Https(_) => return Err("it is not a database".into()),
    })
}
