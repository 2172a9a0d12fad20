//! The schema's history. A released migration is never edited; a change is a new one at the end.

use super::StoreError;
use super::sql::Database;

const MIGRATIONS: &[&str] = &[
    "
    CREATE TABLE head (id BIGINT PRIMARY KEY, sealed BYTEA NOT NULL);
    CREATE TABLE deployments (name TEXT PRIMARY KEY, sealed BYTEA NOT NULL);
    CREATE TABLE enclaves (
        public_key TEXT PRIMARY KEY, deployment TEXT NOT NULL, lease_end BIGINT NOT NULL, record TEXT NOT NULL
    );
    CREATE INDEX enclaves_by_lease ON enclaves (deployment, lease_end);
    CREATE TABLE approvals (
        id TEXT PRIMARY KEY, deployment TEXT NOT NULL, waiting BIGINT NOT NULL, deadline BIGINT NOT NULL,
        sealed BYTEA NOT NULL
    );
    CREATE TABLE log (sequence BIGINT PRIMARY KEY, refusal BIGINT NOT NULL, size BIGINT NOT NULL, entry TEXT NOT NULL);
    CREATE INDEX log_refusals ON log (sequence) WHERE refusal = 1;
",
    "
    ALTER TABLE enclaves ADD COLUMN overdue BIGINT NOT NULL DEFAULT 0;
    CREATE INDEX enclaves_overdue ON enclaves (deployment, overdue);
    CREATE TABLE logins (id TEXT PRIMARY KEY, sealed BYTEA NOT NULL);
",
    "
    CREATE TABLE volumes (id TEXT PRIMARY KEY, edition BIGINT NOT NULL, sealed BYTEA NOT NULL);
    CREATE INDEX volumes_by_edition ON volumes (edition);
",
    "
    CREATE TABLE personal (id TEXT PRIMARY KEY, edition BIGINT NOT NULL, sealed BYTEA NOT NULL);
    CREATE INDEX personal_by_edition ON personal (edition);
    ",
    // The index is filled later and in steps, so this takes no time however long the log is.
    "
    CREATE TABLE IF NOT EXISTS log_blocks (block BIGINT PRIMARY KEY, earliest BIGINT NOT NULL, latest BIGINT NOT NULL);
    CREATE TABLE IF NOT EXISTS log_terms (
        term BYTEA NOT NULL, block BIGINT NOT NULL, data BYTEA NOT NULL, PRIMARY KEY (term, block)
    );
    CREATE INDEX IF NOT EXISTS log_terms_by_block ON log_terms (block);
    CREATE TABLE IF NOT EXISTS archives (last_entry BIGINT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS secret_uses (
        deployment TEXT NOT NULL, secret TEXT NOT NULL, used BIGINT NOT NULL, PRIMARY KEY (deployment, secret)
    );
    CREATE TABLE IF NOT EXISTS logged_leases (enclave TEXT PRIMARY KEY, lease_end BIGINT NOT NULL, sealed BYTEA NOT NULL);
    CREATE TABLE IF NOT EXISTS evidence (public_key TEXT PRIMARY KEY, summary TEXT NOT NULL, proof TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS notices (
        webhook TEXT NOT NULL, approval TEXT NOT NULL, tries BIGINT NOT NULL, due BIGINT NOT NULL,
        PRIMARY KEY (webhook, approval)
    );
    ",
];

/// Call this inside a write transaction. It writes nothing to a store that is up to date.
pub(super) fn apply(database: &mut dyn Database) -> Result<(), StoreError> {
    database.script("CREATE TABLE IF NOT EXISTS migrations (version BIGINT PRIMARY KEY)")?;
    let applied = database.run("SELECT version FROM migrations", &[])?.len();
    let pending = MIGRATIONS.get(applied..).ok_or(StoreError::Newer { found: applied, known: MIGRATIONS.len() })?;
    for (version, migration) in (applied as u64 + 1..).zip(pending) {
        database.script(migration)?;
        database.run("INSERT INTO migrations (version) VALUES ($1)", &[version.into()])?;
    }
    Ok(())
}
