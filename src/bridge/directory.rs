//! Finds the one server that a resource's URI belongs to. No other is told the URI.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rmcp::model::{ContentBlock, Resource, ResourceContents};
use strongroom_protocol::deployment::Role;

use super::catalog::Catalog;

/// Then a server's name, a slash, and a URI of that server's.
const QUALIFIED: &str = "strongroom://resource/";
const KEPT_LINKS: usize = 4096;
const MAX_LINK_BYTES: usize = 8 << 10;

/// A resource as its server knows it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Address {
    pub(super) server: String,
    pub(super) uri: String,
    /// The agent knows it with the server's name in it.
    pub(super) is_qualified: bool,
}

impl Address {
    pub(super) fn show(server: &str, uri: &str, is_qualified: bool) -> String {
        if is_qualified { format!("{QUALIFIED}{server}/{uri}") } else { uri.into() }
    }

    pub(super) fn qualified(uri: &str) -> Option<Self> {
        let (server, uri) = uri.strip_prefix(QUALIFIED)?.split_once('/')?;
        Some(Self { server: server.into(), uri: uri.into(), is_qualified: true })
    }

    /// A URI of the same server, in the form in which the agent knows this one.
    pub(super) fn alike(&self, uri: &str) -> String {
        Self::show(&self.server, uri, self.is_qualified)
    }
}

#[derive(Default)]
pub(super) struct Directory {
    /// What each server last listed.
    listed: BTreeMap<String, BTreeSet<String>>,
    /// The servers that have been asked for a list, even in vain.
    pub(super) asked: BTreeSet<String>,
    /// URIs in results, each with its server, newest first.
    links: VecDeque<(String, String)>,
}

impl Directory {
    /// Returns all the resources, as the agent is shown them.
    pub(super) fn note_lists(&mut self, lists: Vec<(String, Vec<Resource>)>) -> Vec<Resource> {
        let uris = |resources: &[Resource]| resources.iter().map(|resource| resource.uri.clone()).collect();
        self.listed.extend(lists.iter().map(|(server, resources)| (server.clone(), uris(resources))));
        let mut shown = Vec::new();
        for (server, resources) in lists {
            shown.extend(resources.into_iter().map(|mut resource| {
                // Nor may one server list a resource as if it were another's.
                let clashes = self.listers(&resource.uri).count() > 1 || resource.uri.starts_with(QUALIFIED);
                resource.uri = Address::show(&server, &resource.uri, clashes);
                resource
            }));
        }
        shown
    }

    /// `call` is the name of what gave these blocks.
    pub(super) fn note_links<'a>(&mut self, call: &str, blocks: impl IntoIterator<Item = &'a ContentBlock>) {
        let Some((server, _)) = call.split_once("__") else { return };
        let uris = blocks.into_iter().filter_map(|block| match block {
            ContentBlock::ResourceLink(link) => Some(link.uri.clone()),
            ContentBlock::Resource(embedded) => uri_in(&embedded.resource).cloned(),
            _ => None,
        });
        uris.filter(|uri| uri.len() <= MAX_LINK_BYTES).for_each(|uri| self.links.push_front((uri, server.into())));
        self.links.truncate(KEPT_LINKS);
    }

    fn listers(&self, uri: &str) -> impl Iterator<Item = &String> {
        self.listed.iter().filter(move |(_, uris)| uris.contains(uri)).map(|(server, _)| server)
    }

    /// The servers that have the best claim to the URI. With `may_guess`, its scheme is claim enough.
    pub(super) fn claimants(&self, uri: &str, catalog: &Catalog, may_guess: bool) -> BTreeSet<String> {
        let readable = catalog.servers_with(Role::Read);
        let among = |servers: Vec<&String>| -> BTreeSet<String> {
            servers.into_iter().filter(|server| readable.contains(server)).cloned().collect()
        };
        let with_template = |matches: &dyn Fn(&str) -> bool| {
            let templates = catalog.templates.iter().filter(|(_, template)| matches(&template.uri_template));
            Vec::from_iter(templates.map(|(server, _)| server))
        };
        let has_scheme = |other: &str| other.split(':').next() == uri.split(':').next();
        let listers = among(self.listers(uri).collect());
        let linker = self.links.iter().filter(|(link, _)| link == uri).map(|(_, server)| server);
        // A link chooses among the servers that list the URI, and takes it from none.
        let linker = linker.filter(|server| listers.is_empty() || listers.contains(*server)).take(1);
        let mut claims =
            vec![among(linker.collect()), listers.clone(), among(with_template(&|template| fits(template, uri)))];
        if readable.len() == 1 {
            claims.push(among(readable.iter().collect()));
        } else if may_guess {
            let listers = self.listed.iter().filter(|(_, uris)| uris.iter().any(|uri| has_scheme(uri)));
            claims.push(among(listers.map(|(server, _)| server).chain(with_template(&has_scheme)).collect()));
        }
        claims.into_iter().find(|servers| !servers.is_empty()).unwrap_or_default()
    }

    /// Whether a server that could list the URI has never given its list.
    pub(super) fn lacks_a_list(&self, catalog: &Catalog) -> bool {
        catalog.servers_with(Role::List).iter().any(|server| !self.listed.contains_key(server))
    }
}

fn uri_in(contents: &ResourceContents) -> Option<&String> {
    match contents {
        ResourceContents::TextResourceContents { uri, .. } | ResourceContents::BlobResourceContents { uri, .. } => {
            Some(uri)
        }
        _ => None,
    }
}

/// Whether the URI has the template's literal parts, in order. An expression stands for any text.
fn fits(template: &str, uri: &str) -> bool {
    let mut parts = template.split('{');
    let Some(mut rest) = uri.strip_prefix(parts.next().unwrap_or_default()) else { return false };
    let mut literals = parts.map(|part| part.split_once('}').map_or(part, |(_, literal)| literal));
    let Some(last) = literals.next_back() else { return rest.is_empty() };
    for literal in literals {
        let Some((_, after)) = rest.split_once(literal) else { return false };
        rest = after;
    }
    rest.ends_with(last)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_uri_needs_each_literal_part() {
        for uri in ["b://1/x/2.json", "a://1/y/2.json", "a://1/x/2.txt", "a://1/x.json"] {
            assert!(!fits("a://{one}/x/{two}.json", uri), "{uri}");
        }
        assert!(fits("a://b", "a://b") && !fits("a://b", "a://bc"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

        #[test]
        fn every_expansion_fits(parts in prop::collection::vec(("[aé/]{0,3}", "[aé/{]{0,3}"), 0..4), last in "[aé/]{0,3}") {
            let template = String::from_iter(parts.iter().map(|(literal, _)| format!("{literal}{{x}}"))) + &last;
            let uri = String::from_iter(parts.iter().map(|(literal, value)| format!("{literal}{value}"))) + &last;
            prop_assert!(fits(&template, &uri));
        }
    }
}
