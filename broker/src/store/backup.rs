//! Backups: JSON lines that restore to either kind of database. Secrets stay sealed, and the storage key is left out.

use std::io::{BufRead, Read, Write};

use serde::{Deserialize, Serialize};
use strongroom_protocol::owner::log::Archive;
use strongroom_protocol::{Blob, from_versioned_json};

use super::sql::Access;
use super::transaction::Connection;
use super::uses::Use;
use super::{EnclaveRecord, StoreError, StoreSettings};
use crate::audit::Chain;

/// Versions 1 and 2 have no archives or uses, and version 1 has what version 1 of the store sealed.
const VERSION: u32 = 3;
const MAX_LINE_BYTES: u64 = 64 << 20;

#[derive(Serialize, Deserialize)]
struct Header {
    version: u32,
    head: Blob,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    Deployment {
        name: String,
        sealed: Blob,
    },
    Enclave(Box<EnclaveRecord>),
    Login {
        id: String,
        sealed: Blob,
    },
    Volume {
        id: String,
        sealed: Blob,
    },
    Personal {
        id: String,
        sealed: Blob,
    },
    Use(Use),
    /// Oldest first, and before the entries.
    Archive(Archive),
    Entry(String),
}

fn bad(cause: impl ToString) -> StoreError {
    StoreError::Backup(cause.to_string())
}

fn write_line(out: &mut impl Write, line: &impl Serialize) -> Result<(), StoreError> {
    let written = serde_json::to_writer(&mut *out, line).map_err(Into::into).and_then(|()| writeln!(out));
    written.map_err(|error| StoreError::Unavailable(format!("cannot write the backup: {error}")))
}

/// Writes one snapshot while brokers go on serving, and returns the number of log entries in it. Blocks.
pub fn backup(settings: StoreSettings, emulated: bool, out: &mut impl Write) -> Result<u64, StoreError> {
    Connection::existing(settings, emulated)?.transact(Access::Read, |transaction| {
        write_line(out, &Header { version: VERSION, head: transaction.seal_head().into() })?;
        for (name, sealed) in transaction.sealed_deployments()? {
            write_line(out, &Line::Deployment { name: name.clone(), sealed: sealed.into() })?;
            for enclave in transaction.enclaves(&name, 0)? {
                write_line(out, &Line::Enclave(Box::new(EnclaveRecord { session: None, ..enclave })))?;
            }
        }
        for (id, sealed) in transaction.sealed_logins()? {
            write_line(out, &Line::Login { id, sealed: sealed.into() })?;
        }
        for (id, sealed) in transaction.sealed_volumes(0)? {
            write_line(out, &Line::Volume { id, sealed: sealed.into() })?;
        }
        for (id, sealed) in transaction.sealed_personal(0)? {
            write_line(out, &Line::Personal { id, sealed: sealed.into() })?;
        }
        for used in transaction.stored_uses()? {
            write_line(out, &Line::Use(used))?;
        }
        // A backup that would not restore is better found now.
        let (mut chain, mut entries) = (Chain::default(), 0);
        for archive in transaction.archives()? {
            chain = Chain::after_archived(archive.last, archive.last_digest);
            write_line(out, &Line::Archive(archive))?;
        }
        while let page @ [_, ..] = &transaction.log_after(chain.sequence)?[..] {
            for (_, line) in page {
                chain.follow(line).map_err(|error| StoreError::Altered(error.to_string()))?;
                write_line(out, &Line::Entry(line.clone()))?;
                entries += 1;
            }
        }
        chain.check_start().map_err(|error| StoreError::Altered(error.to_string()))?;
        match chain.digest == transaction.head().digest {
            true => Ok(entries),
            false => Err(StoreError::Altered("its log does not end where a broker left it".into())),
        }
    })
}

/// Fills an empty store, wholly or not at all, and returns the number of log entries restored. Blocks.
pub fn restore(settings: StoreSettings, emulated: bool, mut input: impl BufRead) -> Result<u64, StoreError> {
    let mut next_line = move || {
        let mut line = Vec::new();
        input.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).map_err(bad)?;
        Ok::<_, StoreError>(Some(line).filter(|line| !line.trim_ascii().is_empty()))
    };
    let first = next_line()?.unwrap_or_default();
    let earlier = (1..VERSION).find_map(|version| from_versioned_json::<Header>(&first, version).ok());
    let header = earlier.map_or_else(|| from_versioned_json(&first, VERSION), Ok).map_err(bad)?;
    let (_, entries) = Connection::fill(settings, emulated, |transaction| {
        transaction.database.run("INSERT INTO head (id, sealed) VALUES (1, $1)", &[header.head.0.into()])?;
        let (mut chain, mut entries) = (Chain::default(), 0);
        while let Some(line) = next_line()? {
            match serde_json::from_slice(&line).map_err(bad)? {
                Line::Deployment { name, sealed } => transaction.put_sealed_deployment(&name, sealed.0)?,
                Line::Enclave(enclave) => transaction.put_enclave(&enclave)?,
                Line::Login { id, sealed } => transaction.put_sealed_login(&id, sealed.0)?,
                Line::Volume { id, sealed } => transaction.put_sealed_volume(&id, sealed.0)?,
                Line::Personal { id, sealed } => transaction.put_sealed_own(&id, sealed.0)?,
                Line::Use(used) => transaction.put_use(used)?,
                Line::Archive(archive) if entries > 0 || archive.last <= chain.sequence => {
                    return Err(bad(format!("its line for {} is out of order", archive.file_name())));
                }
                Line::Archive(archive) => {
                    chain = Chain::after_archived(archive.last, archive.last_digest);
                    transaction.put_archive(&archive)?;
                }
                Line::Entry(line) => {
                    entries += 1;
                    let kind = chain.follow(&line).map_err(bad)?;
                    transaction.insert_line(chain.sequence, kind == "refusal", line)?;
                }
            }
        }
        transaction.catch_up().map_err(|error| match error {
            StoreError::Altered(cause) => bad(cause),
            other => other,
        })?;
        if chain.digest != transaction.head().digest {
            return Err(bad(format!("its log is cut short or changed at entry {}", chain.sequence)));
        }
        chain.check_start().map_err(bad)?;
        transaction.upgrade()?;
        transaction.mark_restored()?;
        transaction.cut_off_all("the store was restored").map(|()| entries)
    })?;
    entries.ok_or(StoreError::NotEmpty)
}
