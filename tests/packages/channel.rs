//! Runtimes out of a conda channel that the tests make. Its `node` is a script that shows what lies beside it.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use strongroom_protocol::Digest;
use strongroom_test_support::{Project, Ran, installed};
use tar::{EntryType, Header};

use crate::registries::{npm_package, npm_registry, offline, with_cache};
use crate::web;

const BUILT_IN: &str = "/home/conda/placeholder_placeholder";

/// Its entry in the index, and its file.
type Package = (Value, Vec<u8>);

#[derive(Clone, Default)]
struct Channel(Arc<Mutex<BTreeMap<String, Package>>>);

impl Channel {
    fn publish(&self, name: &str, version: &str, depends: &[&str], path: &str, contents: &str) {
        let mode = if contents.contains('\0') { "binary" } else { "text" };
        let paths = json!({ "paths": [{ "_path": path, "prefix_placeholder": BUILT_IN, "file_mode": mode }] });
        let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
        for (part, path, contents) in [("pkg", path, contents), ("info", "info/paths.json", &paths.to_string())] {
            let (mut tar, mut header) = (tar::Builder::new(Vec::new()), Header::new_gnu());
            header.set_entry_type(EntryType::Regular);
            header.set_mode(0o755);
            header.set_size(contents.len() as u64);
            tar.append_data(&mut header, path, contents.as_bytes()).unwrap();
            zip.start_file(format!("{part}-{name}.tar.zst"), zip::write::SimpleFileOptions::default()).unwrap();
            zip.write_all(&zstd::encode_all(&tar.into_inner().unwrap()[..], 1).unwrap()).unwrap();
        }
        let bytes = zip.finish().unwrap().into_inner();
        let record =
            json!({ "name": name, "version": version, "build": "0", "depends": depends, "sha256": Digest::of(&bytes) });
        self.0.lock().unwrap().insert(format!("{name}-{version}-0.conda"), (record, bytes));
    }

    fn node(&self, version: &str, depends: &[&str]) {
        let script = format!(
            "#!/bin/sh\n[ $# = 0 ] || exec echo '[\"{version}\", \"glibc\"]'\necho {version}; cat {BUILT_IN}/lib/* | tr -s '\\0' ."
        );
        self.publish("nodejs", version, depends, "bin/node", &script);
    }

    fn serve(&self) -> String {
        let files = self.0.clone();
        let address = web::serve(move |path| match path.strip_prefix("/linux-64/")? {
            "repodata.json" => {
                let files = files.lock().unwrap();
                let records = BTreeMap::from_iter(files.iter().map(|(file, (record, _))| (file, record)));
                Some(json!({ "packages.conda": records }).to_string().into())
            }
            file => Some(files.lock().unwrap().get(file)?.1.clone()),
        });
        format!("http://{address}")
    }
}

#[test]
fn a_runtime_is_pinned_with_libraries_that_go_together_and_moves_only_on_update() {
    let channel = Channel::default();
    channel.node("24.9.0", &["a", "b <2", "__glibc >=2.28", "ca-certificates"]);
    channel.node("24.10.0", &["a >=3"]);
    channel.node("24.11.0", &["__glibc >=2.99"]);
    channel.node("240.0.0", &[]);
    channel.publish("a", "1", &["b 1.*"], "lib/a", &format!("a1 in {BUILT_IN}/lib\0"));
    channel.publish("a", "2", &["b >=2"], "lib/a", "a2");
    channel.publish("b", "1.5", &[], "lib/b", "b1");
    channel.publish("b", "2", &[], "lib/b", "b2");
    let project =
        Project::new("[tools.t]\ncommand = ['node']\nnode = '24'").env("STRONGROOM_CONDA_MIRROR", channel.serve());
    let run = |cache, arguments: &[&str]| Ran::of(with_cache(&mut offline(&project, "", arguments), &project, cache));
    let first = "24.9.0\na1 in /runtime-node/lib.b1";
    run("a", &["build", "--locked"]).failed(3, "lock");
    assert_eq!(run("a", &["call", "t"]).output(), first);

    channel.publish("a", "3", &[], "lib/a", "a3");
    assert_eq!(run("b", &["lock"]).json()["changes"], json!([]));
    assert_eq!(run("b", &["call", "t"]).output(), first);
    channel.publish("b", "1.5", &[], "lib/b", "swapped");
    run("c", &["build"]).failed(3, "lock");
    run("a", &["lock", "--update"]).succeeded();
    assert_eq!(run("a", &["call", "t"]).output(), "24.10.0\na3");

    project.replace("strongroom.toml", "'24'", "'23'");
    assert!(run("a", &["build"]).failed(2, "package").contains("has no nodejs 23"));
}

#[test]
fn a_lock_from_before_a_package_got_its_node_still_builds() {
    if !installed("npm") {
        return;
    }
    let channel = Channel::default();
    channel.node("28.1.0", &[]);
    let package = |name: &str, mut description: Value| {
        description["name"] = name.into();
        npm_package(description, "")
    };
    let published = vec![
        package("top", json!({ "dependencies": { "new": "1", "old": "1" }, "optionalDependencies": { "extra": "1" } })),
        package("new", json!({ "engines": { "node": "28.x" } })),
        package("old", json!({ "engines": { "node": "0.10.x" } })),
        package("extra", json!({ "engines": { "node": "24.x" } })),
    ];
    let registry = npm_registry(Mutex::new(published).into());
    let project = Project::new("[tools.t]\ncommand = ['sh', '-c', 'command -v node']\nnpm_packages = ['top']");
    let project = project.env("STRONGROOM_CONDA_MIRROR", channel.serve());
    let run = |arguments: &[&str]| Ran::of(with_cache(&mut offline(&project, &registry, arguments), &project, "cache"));
    assert_eq!(run(&["call", "t"]).output(), "/runtime-node/bin/node\n");

    let mut lock: Value = serde_json::from_str(&project.read("strongroom.lock")).unwrap();
    lock["packages"].as_object_mut().unwrap().remove("conda-forge: nodejs 28").unwrap();
    project.write("strongroom.lock", lock.to_string());
    assert!(run(&["build", "--locked"]).succeeded().stderr.contains("top should have Node 28"));
}
