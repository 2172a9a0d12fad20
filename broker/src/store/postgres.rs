use std::collections::HashMap;
use std::error::Error;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use strongroom_protocol::Secret;
use tokio::runtime::Runtime;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::StoreError;
use super::sql::{Access, Database, Row, Value};

const DATABASE_TIMEOUT: Duration = Duration::from_secs(20);
/// A broker that freezes inside a transaction must not hold the others up, and a commit must mean on disk.
const SESSION_SETTINGS: &str = "SET idle_in_transaction_session_timeout = '10s'; \
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

/// How to reach a PostgreSQL database.
#[derive(Clone)]
pub struct PostgresAddress {
    config: Config,
    tls: MakeRustlsConnect,
}

impl PostgresAddress {
    /// The server's certificate is checked against `roots`, or Mozilla's if there are none.
    pub fn new(url: &str, password: Option<&Secret>, roots: Vec<CertificateDer<'static>>) -> Result<Self, StoreError> {
        let mut config: Config = url.parse().map_err(|error| StoreError::Address(with_cause(&error)))?;
        if needs_tls(url, &config) {
            config.ssl_mode(SslMode::Require);
        }
        if let Some(password) = password {
            config.password(password.expose());
        }
        let mut trusted = rustls::RootCertStore::empty();
        trusted.add_parsable_certificates(match roots.is_empty() {
            true => webpki_root_certs::TLS_SERVER_ROOT_CERTS.to_vec(),
            false => roots,
        });
        let tls = rustls::ClientConfig::builder_with_provider(strongroom_protocol::tls::provider())
            .with_safe_default_protocol_versions()
            .expect("the provider supports TLS")
            .with_root_certificates(trusted)
            .with_no_client_auth();
        Ok(Self { config, tls: MakeRustlsConnect::new(tls) })
    }
}

/// The driver's default is `prefer`, under which anyone on the path can turn TLS off and ask for the password.
fn needs_tls(url: &str, config: &Config) -> bool {
    let query = url.rsplit_once('?').map_or("", |(_, query)| query);
    let asks_for_prefer = query.split('&').any(|parameter| parameter == "sslmode=prefer");
    let uses_network =
        config.get_hosts().iter().any(|host| matches!(host, Host::Tcp(_))) || !config.get_hostaddrs().is_empty();
    config.get_ssl_mode() == SslMode::Prefer && !asks_for_prefer && uses_network
}

pub(super) struct Postgres {
    address: PostgresAddress,
    link: Option<Link>,
}

/// Dropping the runtime closes the connection, which makes the server roll back.
struct Link {
    client: Client,
    statements: HashMap<&'static str, Statement>,
    runtime: Runtime,
}

impl Link {
    fn connect(address: &PostgresAddress) -> Result<Self, StoreError> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| StoreError::Unavailable(error.to_string()))?;
        let (client, connection) = wait(&runtime, address.config.connect(address.tls.clone()))?;
        runtime.spawn(connection);
        wait(&runtime, client.batch_execute(SESSION_SETTINGS))?;
        Ok(Self { client, statements: HashMap::new(), runtime })
    }
}

fn wait<T>(runtime: &Runtime, work: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T, StoreError> {
    let late = |_| StoreError::Unavailable(format!("PostgreSQL did not answer in {} s", DATABASE_TIMEOUT.as_secs()));
    Ok(runtime.block_on(async { tokio::time::timeout(DATABASE_TIMEOUT, work).await }).map_err(late)??)
}

impl Postgres {
    pub(super) fn new(address: PostgresAddress) -> Self {
        Self { address, link: None }
    }

    fn link(&mut self) -> Result<&mut Link, StoreError> {
        self.link.as_mut().ok_or_else(|| StoreError::Unavailable("not connected to PostgreSQL".into()))
    }
}

impl Database for Postgres {
    fn begin(&mut self, access: Access) -> Result<(), StoreError> {
        if self.link.is_none() {
            self.link = Some(Link::connect(&self.address)?);
        }
        self.script(match access {
            Access::Read => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
            // The lock's number spells "strongrm".
            Access::Write => "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(8319400208625857133)",
        })
    }

    fn commit(&mut self) -> Result<(), StoreError> {
        self.script("COMMIT")
    }

    fn abandon(&mut self) {
        self.link = None;
    }

    fn close(self: Box<Self>) -> Result<(), StoreError> {
        Ok(())
    }

    fn script(&mut self, statements: &str) -> Result<(), StoreError> {
        let Link { client, runtime, .. } = self.link()?;
        wait(runtime, client.batch_execute(statements))
    }

    fn run(&mut self, statement: &'static str, parameters: &[Value]) -> Result<Vec<Row>, StoreError> {
        let Link { client, statements, runtime } = self.link()?;
        if !statements.contains_key(statement) {
            statements.insert(statement, wait(runtime, client.prepare(statement))?);
        }
        let parameters = Vec::from_iter(parameters.iter().map(|value| -> &(dyn ToSql + Sync) {
            match value {
                Value::Integer(number) => number,
                Value::Text(text) => text,
                Value::Bytes(bytes) => bytes,
            }
        }));
        let rows = wait(runtime, client.query(&statements[statement], &parameters))?;
        rows.iter().map(|row| (0..row.len()).map(|column| value(row, column)).collect()).collect()
    }
}

fn value(row: &tokio_postgres::Row, column: usize) -> Result<Value, StoreError> {
    Ok(match *row.columns()[column].type_() {
        Type::TEXT => Value::Text(row.try_get(column)?),
        Type::BYTEA => Value::Bytes(row.try_get(column)?),
        _ => Value::Integer(row.try_get(column)?),
    })
}

fn with_cause(error: &tokio_postgres::Error) -> String {
    error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"))
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        let cause = with_cause(&error);
        let remedy = match cause.ends_with("server does not support TLS") {
            true => "; turn TLS on there, or accept a password in the clear with `?sslmode=disable` in [store] url",
            false => "",
        };
        Self::Unavailable(format!("PostgreSQL: {cause}{remedy}"))
    }
}
