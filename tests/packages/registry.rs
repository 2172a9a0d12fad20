//! A real container registry, and images that the tests assemble.

use reqwest::blocking::{Client, RequestBuilder};
use serde_json::{Value, json};
use strongroom_protocol::Digest;
use strongroom_test_support::{Daemon, Project, program};
use tar::{EntryType, Header};

use crate::archives::gzip;

pub(crate) const LOGIN: (&str, &str) = ("owner", "open sesame");
const PASSWORDS: &str = "owner:$2b$04$QsiRix/QDDdjvyTl6GyOI.LXZgElPnKQgOzHauUTsm2V3iV0piYMO";
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const INDEX: &str = "application/vnd.oci.image.index.v1+json";
/// This machine's shell is the images' only program.
const SHELL: [&str; 3] = ["bin/dash", "lib64/ld-linux-x86-64.so.2", "lib/x86_64-linux-gnu/libc.so.6"];

pub(crate) struct Registry {
    pub(crate) address: String,
    pub(crate) store: Project,
    client: Client,
    _server: Daemon,
}

impl Registry {
    /// If it `is_private`, it asks for [`LOGIN`].
    pub(crate) fn start(is_private: bool) -> Option<Self> {
        let store = Project::empty();
        let auth = if is_private { "auth: { htpasswd: { realm: test, path: passwords } }" } else { "" };
        store.write("passwords", PASSWORDS);
        store.write(
            "settings.yml",
            format!(
                "version: 0.1\nlog: {{ accesslog: {{ disabled: true }} }}\nhttp: {{ addr: '127.0.0.1:0' }}\n\
                 storage: {{ filesystem: {{ rootdirectory: {:?} }} }}\n{auth}",
                store.folder()
            ),
        );
        let server = Daemon::start(store.program(program("docker-registry")?, "serve settings.yml"));
        let address = server.logged("listening on").split("listening on ").nth(1)?.split('"').next()?.into();
        Some(Self { address, store, client: Client::new(), _server: server })
    }

    /// Pushes an image for arm64 and for amd64, and returns the digest of their index.
    pub(crate) fn push(&self, repository: &str, tag: &str, settings: &Value, layers: &[Vec<u8>]) -> String {
        let variant = |architecture: &str, layers: &[Vec<u8>]| {
            let platform = json!({ "os": "linux", "architecture": architecture });
            let config = configuration(architecture, settings);
            let layer = |layer: &Vec<u8>| self.blob(repository, "application/vnd.oci.image.layer.v1.tar+gzip", layer);
            let manifest = json!({
                "schemaVersion": 2,
                "mediaType": MANIFEST,
                "config": self.blob(repository, "application/vnd.oci.image.config.v1+json", &config),
                "layers": Vec::from_iter(layers.iter().map(layer)),
            });
            let mut described = self.manifest(repository, &format!("{tag}-{architecture}"), &manifest);
            described["platform"] = platform;
            described
        };
        let manifests = [variant("arm64", &[layer(&[("arm", "")])]), variant("amd64", layers)];
        let index = json!({ "schemaVersion": 2, "mediaType": INDEX, "manifests": manifests });
        self.manifest(repository, tag, &index)["digest"].as_str().unwrap().into()
    }

    pub(crate) fn get(&self, path: &str) -> Vec<u8> {
        let request = self.client.get(format!("http://{}{path}", self.address));
        send(request.header("accept", INDEX).header("accept", MANIFEST)).bytes().unwrap().into()
    }

    fn blob(&self, repository: &str, kind: &str, bytes: &[u8]) -> Value {
        let begun = send(self.client.post(format!("http://{}/v2/{repository}/blobs/uploads/", self.address)));
        let upload = format!("{}&digest=sha256:{}", begun.headers()["location"].to_str().unwrap(), Digest::of(bytes));
        send(self.client.put(upload).body(bytes.to_vec()));
        descriptor(kind, bytes)
    }

    fn manifest(&self, repository: &str, tag: &str, manifest: &Value) -> Value {
        let (kind, text) = (manifest["mediaType"].as_str().unwrap(), manifest.to_string());
        let request = self.client.put(format!("http://{}/v2/{repository}/manifests/{tag}", self.address));
        send(request.header("content-type", kind).body(text.clone()));
        descriptor(kind, text.as_bytes())
    }
}

fn send(request: RequestBuilder) -> reqwest::blocking::Response {
    request.basic_auth(LOGIN.0, Some(LOGIN.1)).send().unwrap().error_for_status().unwrap()
}

fn descriptor(kind: &str, bytes: &[u8]) -> Value {
    json!({ "mediaType": kind, "size": bytes.len(), "digest": format!("sha256:{}", Digest::of(bytes)) })
}

pub(crate) fn configuration(architecture: &str, settings: &Value) -> Vec<u8> {
    json!({ "os": "linux", "architecture": architecture, "config": settings }).to_string().into()
}

/// Files that only root may read or run, and links, which are written `-> TARGET`.
pub(crate) fn layer(entries: &[(&str, impl AsRef<[u8]>)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, contents) in entries {
        let (mut header, contents) = (Header::new_gnu(), contents.as_ref());
        header.set_mode(0o700);
        if let Some(target) = contents.strip_prefix(b"-> ") {
            header.set_entry_type(EntryType::Symlink);
            header.set_size(0);
            archive.append_link(&mut header, path, str::from_utf8(target).unwrap()).unwrap();
        } else {
            header.set_size(contents.len() as u64);
            archive.append_data(&mut header, path, contents).unwrap();
        }
    }
    gzip(&archive.into_inner().unwrap())
}

pub(crate) fn shell() -> Vec<u8> {
    layer(&SHELL.map(|path| (path, std::fs::read(format!("/{path}")).unwrap())))
}
