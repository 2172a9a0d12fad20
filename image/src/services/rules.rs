//! Spells out the rules of `services.toml`, where `{a,b}` stands for two.

use toml::{Table, Value};

pub(super) struct Rule {
    method: String,
    pub(super) path: String,
    conditions: Table,
}

impl Rule {
    /// As the manifest has it, for a service under this path.
    pub(super) fn under(&self, prefix: &str) -> Value {
        let request = Value::from(format!("{} {prefix}{}", self.method, self.path));
        if self.conditions.is_empty() {
            return request;
        }
        Value::Table(self.conditions.clone().into_iter().chain([("request".into(), request)]).collect())
    }
}

pub(super) fn spell_out(written: &[Value], base: &str) -> Vec<Rule> {
    let mut rules = Vec::new();
    for rule in written {
        let mut conditions = rule.as_table().cloned().unwrap_or_default();
        let request = conditions.remove("request").unwrap_or_else(|| rule.clone());
        for request in alternatives(request.as_str().unwrap_or_default()) {
            let (method, path) = request.split_once(' ').unwrap_or_default();
            rules.push(Rule { method: method.into(), path: format!("{base}{path}"), conditions: conditions.clone() });
        }
    }
    rules
}

fn alternatives(text: &str) -> Vec<String> {
    let group = text.split_once('{').and_then(|(before, rest)| Some((before, rest.split_once('}')?)));
    let Some((before, (inside, after))) = group else { return vec![text.into()] };
    inside.split(',').flat_map(|choice| alternatives(&format!("{before}{choice}{after}"))).collect()
}
