//! Real servers on loopback, each with a certificate for `db.test`.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;

use strongroom_test_support::{Daemon, Project, Ran, program, tool};

pub(crate) const PASSWORD: &str = "c0rrect-h0rse-b4ttery";
const SMALL: &str = "--no-defaults --user=root --innodb-buffer-pool-size=16M --innodb-flush-log-at-trx-commit=0 \
                     --innodb-doublewrite=0 --innodb-use-native-aio=0 --performance-schema=0 --connect-timeout=600";

pub(crate) struct Server {
    pub(crate) address: SocketAddr,
    /// What `ca` must hold.
    pub(crate) certificates: String,
    /// The administrator's client, and its words before a command.
    client: (PathBuf, String),
    _daemon: Daemon,
    folder: Project,
}

/// No other process binds this address, so the port stays free until the server takes it.
fn free_address() -> SocketAddr {
    let ip = Ipv4Addr::from_bits(Ipv4Addr::new(127, 128, 0, 0).to_bits() + std::process::id());
    TcpListener::bind((ip, 0)).unwrap().local_addr().unwrap()
}

fn folder_with_identity() -> Project {
    let (folder, identity) = (Project::empty(), rcgen::generate_simple_self_signed(["db.test".into()]).unwrap());
    folder.write("server.crt", identity.cert.pem());
    folder.write("server.key", identity.signing_key.serialize_pem());
    folder
}

impl Server {
    /// It has the certificates that it makes for itself, which name no host.
    pub(crate) fn mysql() -> Option<Self> {
        let (server, client, folder) = (tool("databases/bin/mysqld")?, tool("databases/bin/mysql")?, Project::empty());
        let options = format!(
            "{SMALL} --datadir={} --innodb-flush-method=nosync --innodb-redo-log-capacity=8M --skip-log-bin --mysqlx=0 \
             --sha256-password-auto-generate-rsa-keys=0 --caching-sha2-password-auto-generate-rsa-keys=0",
            folder.path("data").display()
        );
        Ran::of(&mut folder.program(&server, &format!("{options} --initialize-insecure"))).succeeded();
        let certificates = folder.read("data/ca.pem") + &folder.read("data/server-cert.pem");
        Some(Self::sql(folder, server, &options, client, certificates))
    }

    pub(crate) fn mariadb() -> Option<Self> {
        let (server, client, folder) = (program("mariadbd")?, program("mariadb")?, folder_with_identity());
        let (at, plugins) = (folder.folder().display(), tool("mariadb-plugins")?);
        let options = format!("{SMALL} --datadir={at}/data --innodb-log-file-size=4M");
        // With `--user` it would try to give that user the system's own folders.
        let install =
            format!("{} --auth-root-authentication-method=normal --skip-test-db", options.replace("--user=root", ""));
        Ran::of(&mut folder.program(program("mariadb-install-db")?, &install)).succeeded();
        let options = format!(
            "{options} --ssl-cert={at}/server.crt --ssl-key={at}/server.key --max-allowed-packet=64M \
             --plugin-dir={} --plugin-load=auth_test_plugin.so --plugin-maturity=unknown",
            plugins.display()
        );
        let certificates = folder.read("server.crt");
        Some(Self::sql(folder, server, &options, client, certificates))
    }

    /// The server would let `agent` and `other` into either database, so a refusal is the gateway's.
    fn sql(folder: Project, server: PathBuf, options: &str, client: PathBuf, certificates: String) -> Self {
        let (address, socket) = (free_address(), format!("--socket={}", folder.path("socket").display()));
        let place = format!("--bind-address={} --port={} {socket} --skip-name-resolve", address.ip(), address.port());
        let _daemon = Daemon::start(folder.program(server, &format!("{options} {place}")));
        _daemon.logged("ready for connections");
        let client = (client, format!("--no-defaults {socket} -u root -NB -e"));
        let this = Self { address, certificates, client, _daemon, folder };
        this.ask(&format!(
            "CREATE DATABASE shop CHARACTER SET utf8mb4; CREATE DATABASE books; CREATE TABLE shop.notes (text LONGTEXT);
             CREATE USER agent IDENTIFIED BY '{PASSWORD}' REQUIRE SSL; CREATE USER other IDENTIFIED BY '{PASSWORD}';
             GRANT ALL ON *.* TO agent, other; SET GLOBAL local_infile = 1"
        ));
        this
    }

    pub(crate) fn redis(configuration: &str) -> Option<Self> {
        let (server, client, folder) =
            (tool("databases/bin/redis-server")?, program("redis-cli")?, folder_with_identity());
        let address = free_address();
        let tls = "tls-cert-file server.crt\ntls-key-file server.key\ntls-auth-clients no";
        let place = format!("bind {}\nport 0\ntls-port {}\nunixsocket socket", address.ip(), address.port());
        let admin = "user admin on >admin ~* &* +@all";
        fs::write(folder.path("redis.conf"), format!("{place}\n{tls}\nsave ''\n{admin}\n{configuration}\n")).unwrap();
        let _daemon = Daemon::start(folder.program(server, "redis.conf"));
        _daemon.line_with("Ready to accept connections");
        let client = (client, "-s socket --user admin --pass admin --no-auth-warning".into());
        Some(Self { address, certificates: folder.read("server.crt"), client, _daemon, folder })
    }

    /// Runs SQL as the administrator.
    #[track_caller]
    pub(crate) fn ask(&self, sql: &str) -> String {
        self.command(&[sql])
    }

    #[track_caller]
    pub(crate) fn command(&self, words: &[&str]) -> String {
        Ran::of(self.folder.program(&self.client.0, &self.client.1).args(words)).ok().trim_end().into()
    }
}
