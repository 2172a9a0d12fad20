//! A service's `[secrets]` and `[upstreams]`, spelled out for a manifest.

use strongroom_protocol::labels::Labels;
use strongroom_protocol::{Check, Failure};
use toml::{Table, Value};

use super::address::Address;
use super::catalog::ServerRules;
use super::rules::{Rule, spell_out};
use super::writing::{comment, entries, entry, labels_entry};
use super::{Choices, Service, Setting};

pub struct DeclaredSecret {
    pub name: String,
    pub variable: String,
    /// TOML, which begins with an empty line.
    pub table: String,
}

pub struct DeclaredUpstream {
    pub name: String,
    pub url: String,
    /// TOML, which begins with an empty line.
    pub table: String,
}

/// `read`, `run` and `write`.
type Written<'a> = [&'a [Value]; 3];

impl Service {
    /// The settings that it cannot do without, given whether `--url` takes the place of its own hosts.
    pub fn needs(&self, has_url: bool) -> Vec<Setting> {
        let tables = self.auth.iter().flatten().chain(&self.oauth).map(Table::to_string);
        let text = String::from_iter(tables.chain(self.url.clone().filter(|_| !has_url)));
        Setting::ALL.into_iter().filter(|setting| text.contains(&setting.mark())).collect()
    }

    pub fn secrets(&self, choices: &Choices) -> Result<Vec<DeclaredSecret>, Failure> {
        let marks = self.marks(choices)?;
        let main = self.variables.first().map(|variable| (choices.name.clone(), variable));
        let extra = self.extra.iter().map(|extra| (format!("{}-{}", choices.name, extra.suffix), &extra.variables[0]));
        let declare = |(name, variable): (String, &String)| {
            let source = Value::from(choices.source.clone().unwrap_or(format!("env:{variable}")));
            let table = match self.oauth.clone() {
                None => format!("\n[secrets.{name}]\n{}", entry("from", &source)),
                Some(mut oauth) => {
                    oauth.insert("client_secret".into(), source);
                    if let Some(token) = &choices.refresh_token {
                        oauth.retain(|key, _| !matches!(key, "authorize_url" | "authorize_params" | "redirect_url"));
                        oauth.insert("refresh_token".into(), token.as_str().into());
                    }
                    let is_wider = choices.write && !self.write_scopes.is_empty();
                    let scopes = if is_wider { &self.write_scopes } else { &self.scopes };
                    if !scopes.is_empty() {
                        oauth.insert("scopes".into(), scopes.clone().into());
                    }
                    format!("\n[secrets.{name}.oauth]\n{}", entries(&filled(oauth, &marks)))
                }
            };
            DeclaredSecret { name, variable: variable.clone(), table }
        };
        Ok(main.into_iter().chain(extra).map(declare).collect())
    }

    pub fn upstreams(&self, choices: &Choices) -> Result<Vec<DeclaredUpstream>, Failure> {
        let marks = self.marks(choices)?;
        let own: Written = [&self.read, &self.run, &self.write];
        let (mut all, mut is_moved) = (Vec::new(), false);
        if !self.lacks_own_host(choices) {
            let address = self.address(choices.url.as_deref(), &marks)?;
            let lines = lines_for(self.labels, self.note.as_deref());
            all.push(self.upstream(choices.name.clone(), &address, own, &lines, choices, &marks));
            // The credential of a self-hosted copy must not go to the vendor.
            is_moved = self.url.is_some() && self.address(None, &marks).map_or(true, |usual| usual.url != address.url);
        }
        for host in self.also.iter().filter(|_| !is_moved) {
            let rules: Written = [&host.read, &host.run, &host.write];
            let rules = if rules.iter().all(|list| list.is_empty()) { own } else { rules };
            if choices.write || !rules[0].is_empty() || choices.for_server && !rules[1].is_empty() {
                let (name, address) = (format!("{}-{}", choices.name, host.suffix), fill(&host.url, &marks));
                let lines = lines_for(host.labels.unwrap_or(self.labels), None);
                all.push(self.upstream(name, &self.address(Some(&address), &marks)?, rules, &lines, choices, &marks));
            }
        }
        Ok(all)
    }

    /// Whether an imported server gets only the hosts that all customers share, as it learns the others from those.
    pub(crate) fn lacks_own_host(&self, choices: &Choices) -> bool {
        choices.for_server && choices.url.is_none() && self.url.is_none() && !self.also.is_empty()
    }

    fn upstream(
        &self,
        name: String,
        address: &Address,
        written: Written,
        above_rules: &str,
        choices: &Choices,
        marks: &Marks,
    ) -> DeclaredUpstream {
        let [read, run, write] = written.map(|rules| spell_out(rules, &self.base));
        let paths = Vec::from_iter(read.iter().chain(&run).chain(&write).map(|rule| rule.path.as_str()));
        let prefix = address.prefix_for(&paths);
        let run = if choices.write || choices.for_server { run } else { Vec::new() };
        let write = if choices.write { write } else { Vec::new() };
        // A further host with rules of its own has none of these.
        let is_served = choices.for_server && written[0] == self.read;
        let ServerRules { allow, ask, startup, .. } = &self.servers;
        let [allow, ask, startup] =
            [allow, ask, startup].map(|rules| spell_out(if is_served { rules } else { &[] }, &self.base));
        let risky = spell_out(&self.risky, &self.base);

        let mut table = format!("\n[upstreams.{name}]\n{}", entry("url", &address.url.as_str().into()));
        table += &self.auth_entry(choices, marks);
        if self.encoded_slashes {
            table += "encoded_slashes = true\n";
        }
        if !run.is_empty() {
            // Every such request is a POST, and would otherwise wait for the broker's log.
            table += "record = \"after\"\n";
        }
        table += above_rules;
        for (key, lists) in
            [("allow", vec![read, run, allow]), ("ask", vec![risky, write, ask]), ("startup", vec![startup])]
        {
            let rules = Vec::from_iter(lists.iter().flatten().map(|rule: &Rule| rule.under(&prefix)));
            if !rules.is_empty() {
                table += &entry(key, &rules.into());
            }
        }
        DeclaredUpstream { name, url: address.url.clone(), table }
    }

    fn auth_entry(&self, choices: &Choices, marks: &Marks) -> String {
        let bearer = || vec![Table::from_iter([("type".into(), "bearer".into())])];
        let complete = |mut auth: Table| {
            auth.entry("secret").or_insert(choices.secret.as_ref().unwrap_or(&choices.name).as_str().into());
            Value::Table(filled(auth, marks))
        };
        match &Vec::from_iter(
            choices.auth.clone().or(self.auth.clone()).unwrap_or_else(bearer).into_iter().map(complete),
        )[..]
        {
            [] => String::new(),
            [only] => entry("auth", only),
            several => entry("auth", &several.to_vec().into()),
        }
    }

    fn address(&self, given: Option<&str>, marks: &Marks) -> Result<Address, Failure> {
        let example = self.example.as_deref().or(self.url.as_deref()).unwrap_or_default();
        let usual = self.url.as_deref().map(|url| fill(url, marks));
        let Some(url) = given.or(usual.as_deref()) else {
            return Err(usage(format!("`{}` has no host of its own; add --url, such as {example}", self.name)));
        };
        Address::parse(url, example).map_err(|fault| usage(format!("--url: {fault}; write one such as {example}")))
    }

    /// Checks the choices, and says what each mark in `services.toml` becomes.
    fn marks(&self, choices: &Choices) -> Result<Marks, Failure> {
        let name = &choices.name;
        // A dot would make TOML nest the table.
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)) {
            return Err(usage("--name takes ASCII letters, digits, `_` and `-`"));
        }
        if !choices.write && !choices.for_server && self.read.is_empty() && self.risky.is_empty() && self.runs_work() {
            return Err(usage(format!("no request to `{}` only reads; add --write", self.name)));
        }
        let mut needed = self.needs(choices.url.is_some());
        needed.retain(|setting| *setting != Setting::User || choices.auth.is_none());
        if let Some(unused) = choices.settings.keys().find(|setting| !needed.contains(setting)) {
            return Err(usage(format!("`{}` has no use for --{} here; leave it out", self.name, unused.option())));
        }
        let mut marks = Marks::new();
        for setting in needed {
            let missing = || usage(format!("`{}` needs --{}: {}", self.name, setting.option(), self.meaning(setting)));
            let value = choices.settings.get(&setting).ok_or_else(missing)?;
            setting.check(value).map_err(usage)?;
            marks.push((setting.mark(), value.clone()));
        }
        for (index, extra) in self.extra.iter().enumerate() {
            let secret = choices.extra_secrets.get(index).cloned().unwrap_or(format!("{name}-{}", extra.suffix));
            marks.push((format!("{{name}}-{}", extra.suffix), secret));
        }
        if !self.lacks_own_host(choices) {
            marks.push(("{url}".into(), self.address(choices.url.as_deref(), &marks)?.url));
        }
        Ok(marks)
    }

    fn meaning(&self, setting: Setting) -> &str {
        match setting {
            Setting::Region => "a region, such as us-east-1",
            Setting::Tenant => &self.tenant,
            Setting::User => &self.user,
            Setting::ClientId => "the id of the OAuth client that you have registered there",
        }
    }
}

fn lines_for(labels: Labels, note: Option<&str>) -> String {
    entries(&labels_entry(labels).into_iter().collect()) + &note.map(comment).unwrap_or_default()
}

type Marks = Vec<(String, String)>;

fn fill(text: &str, marks: &Marks) -> String {
    let filled = marks.iter().fold(text.into(), |text: String, (mark, value)| text.replace(mark, value));
    // AWS's regions in China have a domain of their own.
    if filled.contains(".cn-") && filled.ends_with(".amazonaws.com") { filled + ".cn" } else { filled }
}

fn filled(mut table: Table, marks: &Marks) -> Table {
    for (_, value) in &mut table {
        match value {
            Value::String(text) => *text = fill(text, marks),
            Value::Table(inner) => *inner = filled(std::mem::take(inner), marks),
            _ => {}
        }
    }
    table
}

fn usage(message: impl Into<String>) -> Failure {
    Failure::usage(Check::Usage, message.into())
}
