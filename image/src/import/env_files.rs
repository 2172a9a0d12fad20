//! A file of variables often serves a whole project. A server gets only its own part of it.

use super::draft::Draft;
use super::launchers::Program;
use super::recipes::Subject;
use super::words::Words;

const MAX_NAMED: usize = 32;
const DATABASES: &str = "MARIADB MYSQL PG POSTGRES POSTGRESQL";

pub(super) fn narrow(program: &mut Program, subject: &Subject, draft: &mut Draft) {
    let (finder, services) = (draft.finder, subject.services());
    let spelled = services
        .iter()
        .flat_map(|service| service.names().chain(service.words.iter().chain(&service.variables).map(String::as_str)));
    let own_words = Words::of(&format!("{} {}", subject.words.join(" "), Vec::from_iter(spelled).join(" ")));
    let own_words = own_words.owner().join(" ");
    let is_own = |(name, value): &(String, String)| {
        let words = Words::of(name);
        let is_its_database = subject.words.has(DATABASES) && (words.has("DATABASE DB DSN") || name.starts_with("PG"));
        let scheme = value.split_once("://").map_or("", |(scheme, _)| scheme);
        words.has(&own_words)
            || is_its_database
            || !scheme.starts_with("http") && Words::of(scheme).has(&own_words)
            || services.iter().any(|service| service.reads(name) || service.issued(value))
    };
    let grants = |(name, value): &(String, String)| value.contains("://") || !finder.find(name, value).is_empty();
    // A name with no owner, such as API_KEY, is the server's own in a file that has nobody else's.
    let is_anothers = |variable: &(String, String)| !is_own(variable) && !Words::of(&variable.0).owner().is_empty();
    if !program.from_files.iter().any(|variable| is_anothers(variable) && grants(variable)) {
        return;
    }
    let is_known = subject.is_listed || !services.is_empty();
    if !is_known && !program.env.iter().any(|variable| is_own(variable) && grants(variable)) {
        return draft.note("gets all of its file of variables, as nothing says which are its own; remove the others");
    }
    let mut names = Vec::new();
    for (name, value) in
        program.env.extract_if(.., |variable| program.from_files.contains(variable) && !is_own(variable))
    {
        draft.withhold(&name, &value);
        names.push(format!("{name:.64}"));
    }
    if names.len() > MAX_NAMED {
        let more = names.drain(MAX_NAMED..).count();
        names.push(format!("{more} more"));
    }
    if !names.is_empty() {
        let remedy = "name any that it needs under `env` in its entry, and import again";
        draft.note(format!("its file of variables also has {}, which are left out; {remedy}", names.join(", ")));
    }
}
