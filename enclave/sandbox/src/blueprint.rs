//! From a program in the deployment to the environment and `/etc` of its sandboxes.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::net::{Ipv4Addr, SocketAddrV4};

use serde::{Deserialize, Serialize};
use strongroom_protocol::Digest;
use strongroom_protocol::deployment::{EnvValue, Kind, Limits, Program, Root, TOOLS_PORT, placeholder};

use crate::messages::{HOSTNAME, TOOL_ID};

pub(crate) const CA_FILE: &str = "ssl/certs/ca-certificates.crt";
const CA_VARIABLES: [&str; 11] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "PGSSLROOTCERT",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "AWS_CA_BUNDLE",
    "HTTPLIB2_CA_CERTS",
    "DENO_CERT",
    "PERL_LWP_SSL_CA_FILE",
];
const VARIABLES: [(&str, &str); 5] = [
    ("HOME", "/tmp"),
    ("TMPDIR", "/tmp"),
    ("USER", "tool"),
    ("LOGNAME", "tool"),
    ("PATH", "/usr/local/bin:/usr/bin:/bin"),
];
/// Loading a locale slows every program's start, so a command gets this only if it is Java, which would lose letters.
const LOCALE: (&str, &str) = ("LANG", "C.UTF-8");
/// A server that lists its tools from a set must list them at a call as it did for the lock.
const HASH_SEED: (&str, &str) = ("PYTHONHASHSEED", "0");
/// The same everywhere, so that it tells nothing about the machine.
const MACHINE_ID: &str = "5374726f6e67726f6f6d2073616e6462\n";
/// Parts of the options with which a user sizes Java's heap.
const HEAP_OPTIONS: [&str; 5] = ["-Xmx", "-Xms", "HeapSize=", "MaxRAM", "RAMPercentage="];

/// Everything that the sandboxes of one program have in common. It holds no secret.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Blueprint {
    pub argv: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub root: Root,
    /// Archives, by the name of their folder under `/`.
    pub mounts: BTreeMap<String, Digest>,
    /// Where the program starts.
    pub workdir: String,
    /// Folders that are made for volumes to be shown at.
    pub mount_points: Vec<String>,
    /// Generated files, by their path under `/etc`.
    pub etc: BTreeMap<String, String>,
    /// The addresses that its loopback interface gets besides its own.
    pub aliases: Vec<Ipv4Addr>,
    /// Where the gateway listens inside the sandbox, and last, for an agent, where its tools are served.
    pub listeners: Vec<SocketAddrV4>,
    pub limits: Limits,
}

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
    pub fn new(program: &Program, mut argv: Vec<String>, network: &Network) -> Self {
        let mut env: BTreeMap<String, String> =
            CA_VARIABLES.map(|name| (name.into(), format!("/etc/{CA_FILE}"))).into();
        let is_server = matches!(program.kind, Kind::Server(_) | Kind::Agent(_));
        let is_java = argv.first().is_some_and(|command| command.rsplit('/').next() == Some("java"));
        let defaults = [(is_server || is_java).then_some(LOCALE), is_server.then_some(HASH_SEED)];
        let defaults = VARIABLES.into_iter().chain(defaults.into_iter().flatten());
        env.extend(defaults.map(|(name, value)| (name.into(), value.into())));
        env.extend(program.env.iter().filter_map(|(name, value)| match value {
            EnvValue::Text(text) => Some((name.clone(), text.clone())),
            EnvValue::Placeholder(secret) => Some((name.clone(), placeholder(secret))),
            EnvValue::Reveal(_) => None,
        }));
        let mut listeners = network.listeners.clone();
        if let Some(agent) = program.agent() {
            let tools = SocketAddrV4::new(Ipv4Addr::LOCALHOST, TOOLS_PORT);
            env.insert("PORT".into(), agent.port.to_string());
            env.insert("STRONGROOM_URL".into(), format!("http://{tools}"));
            env.insert("STRONGROOM_MCP_URL".into(), format!("http://{tools}/mcp"));
            listeners.push(tools);
        }

        if is_java && !argv.iter().chain(env.values()).any(|text| HEAP_OPTIONS.iter().any(|part| text.contains(part))) {
            // Java sees no cgroup, and would size its heap for the whole machine. A variable would be echoed to stderr.
            argv.insert(1, format!("-Xmx{}k", program.limits.memory / 2 / 1024));
        }

        // `localhost` is not ::1 too, as the gateway listens, and servers are looked for, only on 127.0.0.1.
        let mut hosts = format!("127.0.0.1 localhost {HOSTNAME}\n::1 ip6-localhost ip6-loopback\n");
        for (name, address) in network.names.iter().filter(|(name, _)| *name != "localhost") {
            let _ = writeln!(hosts, "{address} {name}");
        }
        let etc = [
            ("passwd", format!("tool:x:{TOOL_ID}:{TOOL_ID}::/tmp:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n")),
            ("group", format!("tool:x:{TOOL_ID}:\nnogroup:x:65534:\n")),
            ("hostname", format!("{HOSTNAME}\n")),
            ("hosts", hosts),
            ("machine-id", MACHINE_ID.into()),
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
            listeners,
            limits: program.limits,
        }
    }
}
