//! The proxies of a deployment's upstreams.

use std::collections::BTreeMap;
use std::sync::Arc;

use strongroom_protocol::deployment::{Deployment, Issuer, Origin, Program};
use strongroom_protocol::tls::Trust;
use strongroom_protocol::{Check, Failure};

use crate::authority::{self, Authority};
use crate::databases;
use crate::dial::{Dialer, Uplink};
use crate::documents::Documents;
use crate::https::{HttpsProxy, Site};
use crate::proxy::Proxy;
use crate::routes::{Routes, Target};
use crate::wildcard::Wildcard;

pub struct Gateway {
    deployment: Arc<Deployment>,
    authority: String,
    upstreams: BTreeMap<String, Target>,
    token_services: BTreeMap<Origin, Arc<dyn Proxy>>,
    /// By the upstream's name.
    issuers: BTreeMap<String, Documents>,
}

impl Gateway {
    pub fn new(deployment: Arc<Deployment>, uplink: &Uplink) -> Result<Self, Failure> {
        Self::build(deployment, uplink)
            .map_err(|error| Failure::usage(Check::Upstream, format!("the gateway cannot start: {error}")))
    }

    fn build(deployment: Arc<Deployment>, uplink: &Uplink) -> Result<Self, authority::Error> {
        let authority = Arc::new(Authority::new()?);
        let public_roots = Trust::public(&deployment.public_roots);
        let (mut upstreams, mut issuers) = (BTreeMap::new(), BTreeMap::new());
        for (name, upstream) in &deployment.upstreams {
            let trust = upstream.roots.as_deref().map_or_else(|| public_roots.clone(), Trust::named);
            let dialer = Dialer::new(uplink, name, upstream, trust)?;
            if deployment.callers.values().filter_map(|caller| caller.oidc.as_ref()).any(|it| it.upstream == *name) {
                issuers.insert(name.clone(), Documents { origin: upstream.origin.clone(), dialer });
                continue;
            }
            let target = match upstream.service.http().map(|http| Site::new(name, &upstream.origin, http)) {
                Some(site) if upstream.origin.is_wildcard() => {
                    Target::AnyHost(Wildcard::new(site, authority.clone(), dialer).into())
                }
                Some(site) => Target::OneHost(Arc::new(HttpsProxy::new(site, &authority, Some(dialer))?)),
                None => Target::OneHost(databases::proxy(name, upstream, &authority, dialer)?),
            };
            upstreams.insert(name.clone(), target);
        }
        let mut token_services = BTreeMap::<_, Arc<dyn Proxy>>::new();
        for endpoint in deployment.token_endpoints.values() {
            let site = Site::new("", &endpoint.origin, &Default::default());
            token_services.insert(endpoint.origin.clone(), Arc::new(HttpsProxy::new(site, &authority, None)?));
        }
        Ok(Self { deployment, authority: authority.pem(), upstreams, token_services, issuers })
    }

    /// The certificate that sandboxes must trust, as PEM.
    pub fn authority(&self) -> &str {
        &self.authority
    }

    pub fn documents_of(&self, issuer: &Issuer) -> Documents {
        self.issuers[&issuer.upstream].clone()
    }

    pub fn routes(&self, program: &Program) -> Routes {
        let upstreams = program.uses.iter().map(|name| (name.clone(), self.upstreams[name].clone()));
        let origins = self.deployment.token_endpoints_of(program).map(|(_, endpoint)| &endpoint.origin);
        let token_services = origins.map(|origin| (origin.clone(), self.token_services[origin].clone()));
        Routes::new(self.deployment.clone(), upstreams.collect(), token_services.collect())
    }

    /// Closes the upstream connections, and forgets the credentials, whose secrets are no longer leased.
    pub fn forget_retired(&self) {
        for target in self.upstreams.values() {
            match target {
                Target::OneHost(proxy) => proxy.forget_retired(),
                Target::AnyHost(wildcard) => wildcard.forget_retired(),
            }
        }
    }
}
