//! What each wire protocol gives the gateway.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use crate::account::Tenant;
use crate::stream::Stream;

/// Serves one sandbox's connections to one upstream.
pub type Handler = Box<dyn Fn(Stream) -> BoxFuture<'static, ()> + Send + Sync>;

/// Stands in for one upstream, in every sandbox that is granted it.
pub(crate) trait Proxy: Send + Sync {
    fn handler(self: Arc<Self>, tenant: Arc<Tenant>) -> Handler;

    /// For the runtime's own requests, which need no TLS on their way here. `None` for a database.
    fn handler_without_tls(self: Arc<Self>, _: Arc<Tenant>) -> Option<Handler> {
        None
    }

    /// Closes the kept connections whose secret is no longer leased.
    fn forget_retired(&self) {}
}
