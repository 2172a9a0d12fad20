//! Reads from HashiCorp Vault, with the paths that its own `vault kv get` takes.

mod server;

use serde_json::Value;
use strongroom_protocol::{Check, Failure, Secret};

use server::Server;

/// Connects at first use, so that a project without Vault needs none of its settings.
#[derive(Default)]
pub(super) struct Vault(Option<Server>);

fn usage(message: impl ToString) -> Failure {
    Failure::usage(Check::Secret, message)
}

impl Vault {
    pub(super) async fn read(&mut self, path: &str, key: &str) -> Result<Secret, Failure> {
        let server = match &mut self.0 {
            Some(server) => server,
            unset => unset.insert(Server::from_environment()?),
        };
        let path = path.trim_matches('/');
        // Version 2 of the key-value engine puts `data/` after the mount, and its values one level deeper.
        let mount = server.get(&format!("sys/internal/ui/mounts/{path}")).await?.unwrap_or_default();
        let versioned = mount["data"]["path"].as_str().filter(|_| mount["data"]["options"]["version"] == "2");
        let fields = match versioned.and_then(|mount| split_after_mount(path, mount)) {
            Some((mount, rest)) => {
                let mut found = server.get(&format!("{mount}data/{rest}")).await?;
                // The API's own spelling of the path is taken too.
                if found.is_none() && rest.starts_with("data/") {
                    found = server.get(path).await?;
                }
                found.map(|mut answer| answer["data"]["data"].take())
            }
            None => server.get(path).await?.map(|mut answer| answer["data"].take()),
        };
        let Some(Value::Object(mut fields)) = fields else {
            return Err(usage(format!("Vault has nothing there; check it with `vault kv get {path}`")));
        };
        match fields.remove(key) {
            Some(Value::String(value)) => Ok(Secret::new(value.into_bytes())),
            Some(_) => Err(usage("its value is not a string")),
            None => Err(usage(format!(
                "the keys there are: {}",
                Vec::from_iter(fields.keys().map(String::as_str)).join(", ")
            ))),
        }
    }
}

/// The path up to the end of its mount, and the rest. Either may begin with namespaces that the other leaves out.
fn split_after_mount<'a>(path: &'a str, mount: &str) -> Option<(&'a str, &'a str)> {
    let segments = |text: &str| Vec::from_iter([0].into_iter().chain(text.match_indices('/').map(|(at, _)| at + 1)));
    let mut endings = segments(mount).into_iter().map(|start| &mount[start..]).filter(|ending| !ending.is_empty());
    let at_start = endings.find(|ending| path.starts_with(ending)).map(str::len);
    let further_on = || segments(path).into_iter().find(|start| path[*start..].starts_with(mount));
    Some(path.split_at(at_start.or_else(|| Some(further_on()? + mount.len()))?))
}

#[cfg(test)]
mod tests {
    use super::split_after_mount;

    #[test]
    fn finds_the_mount_with_or_without_its_namespaces() {
        for (path, mount, expected) in [
            ("kv/app", "kv/", Some(("kv/", "app"))),
            ("kv/app", "org/team/kv/", Some(("kv/", "app"))),
            ("team/kv/kv/app", "org/team/kv/", Some(("team/kv/", "kv/app"))),
            ("team/kv/app", "kv/", Some(("team/kv/", "app"))),
            ("mykv/app", "kv/", None),
        ] {
            assert_eq!(split_after_mount(path, mount), expected);
        }
    }
}
