//! The rows for what a push decides beside its build.

use std::time::Duration;

use serde_json::{Value, json};
use strongroom_attestation::Policy;
use strongroom_protocol::minting::Recipe;
use strongroom_protocol::owner::{Fact, Granted, Section, Terms, Workload};

use super::rows::Rows;

pub(crate) fn of_policy(policy: &Policy) -> Granted {
    let mut rows = Rows::default();
    add_policy(&mut rows, policy);
    rows.into_entry(Section::Policy, "", "what every enclave and workload must pass")
}

pub(crate) fn of_workload(name: &str, workload: &Workload) -> Granted {
    let mut rows = Rows::default();
    rows.names("IS GIVEN", &workload.secrets);
    add_policy(&mut rows, &workload.policy);
    rows.into_entry(Section::Workload, name, "a program under `exec`, in a VM that its policy pins")
}

/// `asked` is each list that says what its tokens may do.
pub(crate) fn of_recipe(name: &str, recipe: &Recipe, asked: Vec<(&str, Vec<String>)>) -> Granted {
    let mut rows = Rows::default();
    for endpoint in recipe.endpoints() {
        rows.row("asked of", &endpoint.url);
        endpoint.dial.iter().for_each(|dial| rows.row("dialled at", dial));
        rows.row_if(!endpoint.ca.is_empty(), "OWN CA", "the owner chose its certificates");
    }
    match recipe {
        Recipe::OAuth(oauth) => {
            rows.row_if(!oauth.client_id.is_empty(), "client", &oauth.client_id);
            oauth.params.iter().for_each(|(name, value)| rows.row("parameter", format!("{name}={value}")));
        }
        Recipe::GitHubApp(app) => rows.row("app", &app.id),
        Recipe::Federated(federated) => rows.row("audience", &federated.audience),
    }
    for (list, values) in asked {
        rows.row_if(values.is_empty(), list, "not narrowed");
        rows.names(list, values);
    }
    rows.into_entry(Section::Minted, name, format!("minted by `{}`", recipe.kind()))
}

pub(crate) fn of_terms(terms: Terms) -> Granted {
    let time = |ms| humantime::format_duration(Duration::from_millis(ms));
    let mut rows = Rows::default();
    rows.row("lease", time(terms.lease_ms));
    rows.row("lease_calls", terms.max_calls);
    rows.row("lease_requests", terms.max_requests);
    rows.row("approval_timeout", time(terms.approval_timeout_ms));
    rows.into_entry(Section::Terms, "", "how long a lease lasts")
}

/// By the keys of its published schema, less those that have their usual value.
fn add_policy(rows: &mut Rows, policy: &Policy) {
    let (given, usual) = (json!(policy), json!(Policy::default()));
    for (key, value) in given.as_object().into_iter().flatten().filter(|(key, value)| usual[*key] != **value) {
        add_value(rows, if key == "waive" { "WAIVES" } else { key }, value);
    }
}

fn add_value(rows: &mut Rows, label: &str, value: &Value) {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    match value {
        Value::Object(table) => table.iter().for_each(|(key, value)| add_value(rows, &format!("{label}.{key}"), value)),
        Value::Array(items) if items.is_empty() => rows.row(label, "none"),
        Value::Array(items) => rows.0.push(Fact { label: label.into(), values: items.iter().map(text).collect() }),
        other => rows.row(label, text(other)),
    }
}
