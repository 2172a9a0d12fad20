//! Which people, and which whole tables of them, are revoked. Nothing is kept of anyone who is not.
//!
//! The owner revokes by name. What is revoked is an issuer's `sub`, or those whom a table stands for.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use strongroom_protocol::deployment::split_person;
use strongroom_protocol::owner::{Build, People};

use super::withdrawal::table_for;

/// Past this, tables that no build has are forgotten. What is revoked never is.
const REMEMBERED_TABLES: usize = 1024;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Register {
    /// What the latest push that had each table gave it.
    tables: BTreeMap<String, People>,
    /// For each table of the newest push, the narrower ones whose people it has taken over.
    #[serde(default)]
    absorbed: BTreeMap<String, BTreeSet<People>>,
    /// By issuer and `sub`, each with the table that the owner named.
    persons: BTreeMap<String, BTreeMap<String, String>>,
    /// For each revocation of a table, every name and form that the table has had since.
    barred: Vec<Forms>,
}

type Forms = BTreeSet<(String, People)>;

/// Other claims are no new credential, as a new key is: the same people would be let in again.
fn bars(forms: &Forms, table: &str, people: &People) -> bool {
    forms.iter().any(|(name, form)| form == people || name == table && form.issuer == people.issuer)
}

impl Register {
    /// `before` is the tables of the push before.
    pub(super) fn note(&mut self, before: &BTreeMap<String, People>, build: &Build) {
        self.absorbed = self.absorbed_in(before, build);
        for (table, people) in &build.people {
            self.tables.insert(table.clone(), people.clone());
            for forms in self.barred.iter_mut().filter(|forms| bars(forms, table, people)) {
                let all = self.absorbed.get(table).into_iter().flatten().chain([people]);
                forms.extend(all.map(|people| (table.clone(), people.clone())));
            }
        }
    }

    /// A push that widens a table, under any name, takes nothing from an earlier build. So a revocation must.
    fn absorbed_in(&self, before: &BTreeMap<String, People>, build: &Build) -> BTreeMap<String, BTreeSet<People>> {
        let long_ago = self.absorbed.iter().flat_map(|(table, forms)| forms.iter().map(move |form| (table, form)));
        let gone = before.iter().chain(long_ago).filter(|(_, form)| build.people.values().all(|own| own != *form));
        let mut absorbed = BTreeMap::<_, BTreeSet<_>>::new();
        for (table, form) in gone.take(REMEMBERED_TABLES) {
            if let Some(heir) = table_for(build, table, form) {
                absorbed.entry(heir.clone()).or_default().insert(form.clone());
            }
        }
        absorbed
    }

    pub(super) fn forget_unused(&mut self, is_used: impl Fn(&str) -> bool) {
        if self.tables.len() > REMEMBERED_TABLES {
            self.tables.retain(|table, _| is_used(table));
        }
    }

    pub(super) fn tables(&self) -> impl Iterator<Item = &String> {
        self.tables.keys()
    }

    pub(super) fn issuer_of(&self, table: &str) -> Option<&String> {
        self.tables.get(table).map(|people| &people.issuer)
    }

    pub(super) fn count(&self) -> usize {
        self.barred.len() + self.persons.values().map(BTreeMap::len).sum::<usize>()
    }

    /// What a table stands for, last and in each of these builds, and what it has taken over.
    fn forms(&self, table: &str, standing: &[&Build]) -> Forms {
        let forms = standing.iter().filter_map(|build| build.people.get(table)).chain(self.tables.get(table));
        let forms = forms.chain(self.absorbed.get(table).into_iter().flatten());
        forms.map(|people| (table.to_owned(), people.clone())).collect()
    }

    fn is_barred(&self, table: &str, people: &People) -> bool {
        self.barred.iter().any(|forms| bars(forms, table, people))
    }

    /// `caller` is a table, or one person of it. Returns false if all was revoked already.
    pub(super) fn revoke(&mut self, caller: &str, standing: &[&Build]) -> bool {
        let Some((table, sub)) = split_person(caller) else {
            let mut forms = self.forms(caller, standing);
            forms.retain(|(table, people)| !self.is_barred(table, people));
            let is_new = !forms.is_empty();
            self.barred.extend(is_new.then_some(forms));
            return is_new;
        };
        let before = self.count();
        for (table, people) in self.forms(table, standing) {
            self.persons.entry(people.issuer).or_default().entry(sub.into()).or_insert(table);
        }
        self.count() > before
    }

    /// Lifts only what covers the name as it is now. Returns false if nothing does.
    pub(super) fn lift(&mut self, caller: &str) -> bool {
        let (table, sub) = split_person(caller).unzip();
        let table = table.unwrap_or(caller);
        let Some(people) = self.tables.get(table) else { return false };
        if let Some(sub) = sub {
            return self.persons.get_mut(&people.issuer).and_then(|subs| subs.remove(sub)).is_some();
        }
        let was_barred = self.is_barred(table, people);
        for forms in self.barred.iter_mut().filter(|forms| bars(forms, table, people)) {
            // To let a part of a revoked table in again is not to let in the rest.
            forms.retain(|(name, form)| name != table && form != people);
            if !forms.iter().any(|(_, form)| form.include(people)) {
                forms.clear();
            }
        }
        self.barred.retain(|forms| !forms.is_empty());
        was_barred
    }

    /// By this build's names.
    pub(super) fn denied_in(&self, build: &Build) -> Vec<String> {
        let mut denied = Vec::new();
        for (table, people) in &build.people {
            denied.extend(self.is_barred(table, people).then(|| table.clone()));
            let subs = self.persons.get(&people.issuer).into_iter().flat_map(BTreeMap::keys);
            denied.extend(subs.map(|sub| format!("{table}/{sub}")));
        }
        denied
    }

    /// Whether one person of this build is revoked, alone or with their table.
    pub(super) fn denies(&self, build: &Build, caller: &str) -> bool {
        let Some((table, sub)) = split_person(caller) else { return false };
        build.people.get(table).is_some_and(|people| {
            self.is_barred(table, people) || self.persons.get(&people.issuer).is_some_and(|subs| subs.contains_key(sub))
        })
    }

    /// As the owner is shown them: each person once, under a name that `--undo` takes.
    pub(super) fn revoked_names(&self, newest: Option<&Build>) -> Vec<String> {
        let barred = self.tables.iter().filter(|(table, people)| self.is_barred(table, people));
        let mut names = Vec::from_iter(barred.map(|(table, _)| table.clone()));
        for (issuer, subs) in &self.persons {
            let is_its = |table: &&String| self.tables.get(*table).is_some_and(|people| people.issuer == *issuer);
            let present = Vec::from_iter(newest.iter().flat_map(|build| build.people.keys()).filter(is_its));
            for (sub, named) in subs {
                let table = if present.contains(&named) { Some(named) } else { present.first().copied() };
                names.extend(table.or(Some(named).filter(is_its)).map(|table| format!("{table}/{sub}")));
            }
        }
        names
    }
}
