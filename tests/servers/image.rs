//! No registry of images can be reached from a test, so this builds `mcp/github` much as its Dockerfile does.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::json;
use strongroom_protocol::Digest;
use strongroom_test_support::{Project, Ran, program};

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const BUILD: &str = r#"
npm install --prefix root/app --ignore-scripts --no-audit --no-fund --silent @modelcontextprotocol/server-github@2025.4.8
node=$(node -p process.execPath)
install -D "$node" root/opt/node/bin/node
cp -L --parents $(ldd "$node" | grep -o '/[^ ]*') root
[ ! -d /usr/share/nodejs ] || cp -rL --parents /usr/share/nodejs/cjs-module-lexer /usr/share/nodejs/undici /usr/share/nodejs/acorn* root || true
tar -C root -cf layer.tar .
"#;

/// Returns the URL of a registry that has it.
pub(crate) fn serve_github() -> Option<String> {
    program("node")?;
    let project = Project::empty();
    Ran::of(project.program("sh", "-ec").arg(BUILD)).ok();
    let layer = std::fs::read(project.path("layer.tar")).unwrap();
    let name = |bytes: &[u8]| format!("sha256:{}", Digest::of(bytes));
    let settings = json!({
        "Entrypoint": ["node", "dist/index.js"],
        "Env": ["PATH=/opt/node/bin"],
        "WorkingDir": "/app/node_modules/@modelcontextprotocol/server-github",
    });
    let rootfs = json!({ "type": "layers", "diff_ids": [name(&layer)] });
    let config = json!({ "architecture": "amd64", "os": "linux", "config": settings, "rootfs": rootfs }).to_string();
    let described = |kind: &str, bytes: &[u8]| json!({ "mediaType": format!("application/vnd.oci.image.{kind}"), "digest": name(bytes), "size": bytes.len() });
    let (layers, described_config) =
        ([described("layer.v1.tar", &layer)], described("config.v1+json", config.as_bytes()));
    let manifest = json!({ "schemaVersion": 2, "mediaType": MANIFEST, "config": described_config, "layers": layers });
    let manifest = manifest.to_string().into_bytes();
    let mut files = BTreeMap::from([("latest".to_owned(), manifest.clone())]);
    files.extend([manifest, config.into_bytes(), layer].map(|bytes| (name(&bytes), bytes)));

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head = Vec::from_iter(
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()),
            );
            let path = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
            let file = path.strip_prefix("/v2/mcp/github/").and_then(|rest| files.get(rest.rsplit('/').next()?));
            let (status, body) = file.map_or(("404 Not Found", &[][..]), |file| ("200 OK", file));
            let headers = format!("content-type: {MANIFEST}\r\ncontent-length: {}\r\nconnection: close", body.len());
            let _ = write!(stream, "HTTP/1.1 {status}\r\n{headers}\r\n\r\n").and_then(|()| stream.write_all(body));
        }
    });
    Some(url)
}
