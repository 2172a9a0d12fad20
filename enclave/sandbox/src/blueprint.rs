//! From a program in the deployment to the environment and `/etc` of its sandboxes.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::net::{Ipv4Addr, SocketAddrV4};

use strongroom_protocol::deployment::{EnvValue, Program, placeholder};

use crate::messages::{Blueprint, HOSTNAME, TOOL_ID};

const CA_FILE: &str = "ssl/certs/ca-certificates.crt";
const CA_VARIABLES: [&str; 7] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "PGSSLROOTCERT",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
];

/// What a sandbox needs to know to reach its gateway.
#[derive(Default)]
pub struct Network {
    /// PEM.
    pub authority: String,
    pub names: BTreeMap<String, Ipv4Addr>,
    pub aliases: Vec<Ipv4Addr>,
    pub listeners: Vec<SocketAddrV4>,
}

impl Blueprint {
    pub fn new(program: &Program, argv: Vec<String>, network: &Network) -> Self {
        let mut env: BTreeMap<String, String> =
            CA_VARIABLES.map(|name| (name.into(), format!("/etc/{CA_FILE}"))).into();
        env.insert("HOME".into(), "/tmp".into());
        env.insert("PATH".into(), "/usr/local/bin:/usr/bin:/bin".into());
        env.extend(program.env.iter().filter_map(|(name, value)| match value {
            EnvValue::Text(text) => Some((name.clone(), text.clone())),
            EnvValue::Placeholder(secret) => Some((name.clone(), placeholder(secret))),
            EnvValue::Reveal(_) => None,
        }));

        let mut hosts = format!("127.0.0.1 localhost {HOSTNAME}\n");
        for (name, address) in network.names.iter().filter(|(name, _)| *name != "localhost") {
            let _ = writeln!(hosts, "{address} {name}");
        }
        let etc = [
            ("passwd", format!("tool:x:{TOOL_ID}:{TOOL_ID}::/tmp:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n")),
            ("group", format!("tool:x:{TOOL_ID}:\nnogroup:x:65534:\n")),
            ("hostname", format!("{HOSTNAME}\n")),
            ("hosts", hosts),
            ("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n".into()),
            ("resolv.conf", "nameserver 127.0.0.1\n".into()),
            (CA_FILE, network.authority.clone()),
        ];
        Self {
            argv,
            env,
            root: program.root,
            mounts: program.mounts.clone(),
            workdir: program.workdir.clone().unwrap_or_else(|| "/tmp".into()),
            mount_points: program.volumes.keys().cloned().collect(),
            etc: etc.map(|(name, text)| (name.into(), text)).into(),
            aliases: network.aliases.clone(),
            listeners: network.listeners.clone(),
            limits: program.limits,
        }
    }
}
