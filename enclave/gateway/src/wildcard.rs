//! The proxies of an upstream whose host is a wildcard. Each is made when a tool first connects to its host.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::authority::{Authority, Error};
use crate::dial::Dialer;
use crate::https::{HttpsProxy, Site};
use crate::proxy::Proxy;

/// These outlast their sandboxes, so that the next call finds its certificate and its connections.
const MAX_KEPT: usize = 64;

pub(crate) struct Wildcard {
    site: Site,
    authority: Arc<Authority>,
    dialer: Dialer,
    /// By host, the longest unused first.
    kept: Mutex<VecDeque<(String, Arc<dyn Proxy>)>>,
}

impl Wildcard {
    pub(crate) fn new(site: Site, authority: Arc<Authority>, dialer: Dialer) -> Self {
        Self { site, authority, dialer, kept: Mutex::default() }
    }

    fn kept(&self) -> MutexGuard<'_, VecDeque<(String, Arc<dyn Proxy>)>> {
        self.kept.lock().expect("no panic holds the proxies")
    }

    pub(crate) fn proxy(&self, host: &str) -> Result<Arc<dyn Proxy>, Error> {
        let mut kept = self.kept();
        let found = kept.iter().position(|(other, _)| other == host).and_then(|place| kept.remove(place));
        let proxy = match found {
            Some((_, proxy)) => proxy,
            None => Arc::new(HttpsProxy::new(self.site.at(host), &self.authority, Some(self.dialer.to_host(host)))?),
        };
        if kept.len() == MAX_KEPT {
            kept.pop_front();
        }
        kept.push_back((host.into(), proxy.clone()));
        Ok(proxy)
    }

    pub(crate) fn forget_retired(&self) {
        self.kept().iter().for_each(|(_, proxy)| proxy.forget_retired());
    }
}
