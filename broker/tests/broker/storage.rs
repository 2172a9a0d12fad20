use std::path::Path;

use strongroom_attestation::snp::Roots;
use strongroom_broker::audit::{LogError, Verifier};
use strongroom_broker::store::{self, Created, Location, StorageKeys, StoreError, StoreSettings};
use strongroom_protocol::Failure;
use strongroom_protocol::admission::Subject;

use crate::guest::Image;
use crate::rig::{self, Rig, storage_key, trust};
use crate::rollback::back;
use crate::setting::keeping;

fn at(path: &Path) -> StoreSettings {
    rig::store(Location::Sqlite(path.into()))
}

async fn start(store: StoreSettings) -> Result<Rig, Failure> {
    Rig::try_with(|settings| settings.store = store).await
}

/// A stopped broker's store, in which `acme` has one secret and a revoked tool.
async fn used_store(path: &Path) -> Image {
    assert_eq!(store::create(at(path), true).unwrap(), Created::New);
    let (rig, image) = (start(at(path)).await.unwrap(), Image::new("acme", 1));
    rig.push(image.push(1, "s3cret")).await;
    edit(path, "CREATE TABLE earlier AS SELECT * FROM deployments; CREATE TABLE earlier_head AS SELECT * FROM head");
    rig.client().await.revoke("acme", Subject::Tool("fetch".into()), false).await.unwrap();
    rig.broker.stop().await.unwrap();
    image
}

fn edit(path: &Path, statements: &str) {
    rusqlite::Connection::open(path).unwrap().execute_batch(statements).unwrap();
}

async fn assert_serves(rig: &Rig, image: &Image) {
    let (_, lease) = rig.admit(image).await;
    assert_eq!((lease.secrets["api"].expose(), lease.revoked.len()), (&b"s3cret"[..], 1));
}

#[tokio::test]
async fn a_store_keeps_its_kind_and_needs_its_key_and_release() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("db");
    let image = used_store(&path).await;
    let promoted = Rig::try_with(|settings| (settings.store, settings.trust) = (at(&path), trust(Roots::amd())));
    assert_eq!(promoted.await.err().unwrap().check.name(), "broker_kind");

    let keyed = |current, others: &str| StoreSettings {
        keys: StorageKeys { current: storage_key(current), others: others.chars().map(storage_key).collect() },
        ..at(&path)
    };
    assert_eq!(start(keyed('2', "")).await.err().unwrap().check.name(), "storage_key");
    start(keyed('2', "1")).await.unwrap().broker.stop().await.unwrap();
    assert_eq!(start(keyed('1', "")).await.err().unwrap().check.name(), "storage_key");
    assert_serves(&start(keyed('2', "")).await.unwrap(), &image).await;

    edit(&path, "INSERT INTO migrations VALUES (999)");
    assert!(start(keyed('2', "")).await.err().unwrap().message.contains("newer release"));
}

#[tokio::test]
async fn whoever_can_write_to_the_database_cannot_undo_a_revocation() {
    for statements in
        ["UPDATE deployments SET sealed = (SELECT sealed FROM earlier)", "DELETE FROM deployments", "DELETE FROM head"]
    {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("db");
        used_store(&path).await;
        edit(&path, statements);
        assert_eq!(start(at(&path)).await.err().unwrap().check.name(), "store_altered", "{statements}");
    }
}

#[tokio::test]
async fn a_running_broker_releases_nothing_from_a_store_that_went_back() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("db");
    let image = used_store(&path).await;
    let rig = start(at(&path)).await.unwrap();
    let (mut enclave, _) = rig.admit(&image).await;
    edit(&path, "UPDATE head SET sealed = (SELECT sealed FROM earlier_head)");
    assert!(enclave.try_next().await.is_err());
    assert_eq!(rig.refusal(image.boot(None)).await, "store_altered");
}

#[tokio::test]
async fn an_entry_edited_removed_or_reordered_in_the_database_is_found() {
    for (statements, expected) in [
        ("SELECT 1", None),
        ("UPDATE log SET entry = replace(entry, 'alice', 'mallory') WHERE sequence = 3", Some(LogError::Edited(3))),
        ("DELETE FROM log WHERE sequence = 3", Some(LogError::Order { expected: 3, found: 4 })),
        (
            "UPDATE log SET sequence = sequence + 100 WHERE sequence IN (2, 3); UPDATE log SET sequence = 105 - sequence WHERE sequence > 100",
            Some(LogError::Order { expected: 2, found: 3 }),
        ),
        ("DELETE FROM log WHERE sequence > 3", Some(LogError::Cut { end: 3, reached: 7 })),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("db");
        used_store(&path).await;
        let rig = start(at(&path)).await.unwrap();
        edit(&path, statements);
        let page = rig.client().await.log(0, false).await.unwrap();
        let mut verifier = Verifier::new(vec![rig.key.public()], None).unwrap();
        let mut lines = page.entries.into_iter().map(|(_, line)| line).chain([page.checkpoint.to_line()]);
        let verdict = lines.try_for_each(|line| verifier.take(&line)).and_then(|()| verifier.finish());
        assert_eq!(verdict.err(), expected, "{statements}");
    }
}

#[tokio::test]
async fn a_backup_restores_whole_or_not_at_all() {
    let folder = tempfile::tempdir().unwrap();
    let (path, copy) = (folder.path().join("db"), folder.path().join("copy"));
    let image = used_store(&path).await;
    let mut backup = Vec::new();
    assert_eq!(store::backup(at(&path), true, &mut backup).unwrap(), 5);
    let backup = String::from_utf8(backup).unwrap();
    let restore = |text: &str| store::restore(at(&copy), true, text.as_bytes());

    let without = |skipped| {
        String::from_iter(backup.split_inclusive('\n').enumerate().filter(|(n, _)| *n != skipped).map(|(_, line)| line))
    };
    for spoilt in (0..backup.lines().count()).map(without).chain([backup.replace("alice", "mallory"), String::new()]) {
        assert!(matches!(restore(&spoilt), Err(StoreError::Backup(_))), "{spoilt}");
    }
    assert!(matches!(store::restore(at(&copy), false, backup.as_bytes()), Err(StoreError::Kind { .. })));
    assert_eq!(restore(&format!("\u{feff}{}\r\n", backup.replace('\n', "\r\n"))).unwrap(), 5);
    assert!(matches!(restore(&backup), Err(StoreError::NotEmpty)));
    assert_waits_for_review(&start(at(&copy)).await.unwrap(), &image).await;
}

async fn assert_waits_for_review(rig: &Rig, image: &Image) {
    let mut client = rig.client().await;
    assert_eq!(rig.refusal(image.boot(None)).await, "restored");
    assert!(client.status("acme").await.unwrap().restored);
    assert!(client.resume("acme").await.unwrap());
    assert!(!client.resume("acme").await.unwrap());
    assert_serves(rig, image).await;
}

#[tokio::test]
async fn neither_a_restart_nor_a_push_ends_the_wait_for_a_review() {
    let folder = tempfile::tempdir().unwrap();
    let (path, lost) = (folder.path().join("db"), Image::new("lost", 1));
    let image = used_store(&path).await;
    store::hold(at(&path), true).unwrap();
    start(at(&path)).await.unwrap().broker.stop().await.unwrap();
    let rig = start(at(&path)).await.unwrap();
    rig.push(image.push(2, "s3cret")).await;
    rig.push(lost.push(1, "revoked since the backup")).await;
    assert_waits_for_review(&rig, &image).await;

    assert_eq!(rig.refusal(lost.boot(None)).await, "restored");
    rig.client().await.resume("lost").await.unwrap();
    let new = Image::new("new", 1);
    rig.push(new.push(1, "another")).await;
    rig.admit(&new).await;
}

#[tokio::test]
async fn a_stopped_store_is_one_file_and_an_older_copy_in_its_place_waits_for_review() {
    let folder = tempfile::tempdir().unwrap();
    let (path, copy) = (folder.path().join("db"), folder.path().join("copy"));
    let image = used_store(&path).await;
    std::fs::copy(&path, &copy).unwrap();
    let rig = start(at(&path)).await.unwrap();
    assert_serves(&rig, &image).await;
    rig.client().await.revoke("acme", Subject::Secret("api".into()), false).await.unwrap();
    rig.broker.stop().await.unwrap();

    std::fs::copy(&copy, &path).unwrap();
    assert_waits_for_review(&start(at(&path)).await.unwrap(), &image).await;
}

#[tokio::test]
async fn a_store_that_goes_back_whole_under_a_running_broker_waits_for_review() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("db");
    let image = used_store(&path).await;
    let for_each_table = |statements: &str| {
        let all = String::from_iter(["head", "deployments", "log"].map(|table| statements.replace('?', table)));
        edit(&path, &format!("BEGIN IMMEDIATE; {all} COMMIT"));
    };
    for_each_table("CREATE TABLE saved_? AS SELECT * FROM ?;");
    let rig = start(at(&path)).await.unwrap();
    let (mut enclave, _) = rig.admit(&image).await;
    rig.client().await.revoke("acme", Subject::Secret("api".into()), false).await.unwrap();
    enclave.next().await;
    for_each_table("DELETE FROM ?; INSERT INTO ? SELECT * FROM saved_?;");
    while enclave.try_next().await.is_ok() {}
    assert_waits_for_review(&rig, &image).await;
}

#[tokio::test]
async fn a_missing_store_is_made_only_when_asked() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("db");
    assert_eq!(start(at(&path)).await.err().unwrap().check.name(), "store");
    assert!(matches!(store::backup(at(&path), true, &mut Vec::new()), Err(StoreError::Empty)));
    assert!(!path.exists());
    std::fs::write(&path, "").unwrap();
    assert_eq!(start(at(&path)).await.err().unwrap().check.name(), "store");

    let image = used_store(&path).await;
    assert_eq!(store::create(at(&path), true).unwrap(), Created::Already);
    assert_serves(&start(at(&path)).await.unwrap(), &image).await;
}

#[tokio::test]
async fn a_store_that_is_made_in_place_of_a_lost_one_waits_for_review() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("db");
    let image = used_store(&path).await;
    std::fs::remove_file(&path).unwrap();
    assert_eq!(store::create(at(&path), true).unwrap(), Created::AfterLoss);
    let rig = start(at(&path)).await.unwrap();
    rig.push(image.push(1, "s3cret")).await;
    rig.client().await.revoke("acme", Subject::Tool("fetch".into()), false).await.unwrap();
    assert_waits_for_review(&rig, &image).await;
}

#[tokio::test]
async fn a_build_that_a_restored_store_lacks_keeps_its_lease_until_the_owner_revokes_or_pushes() {
    for revokes in [true, false] {
        let folder = tempfile::tempdir().unwrap();
        let (path, lost) = (folder.path().join("db"), Image::new("acme", 2));
        let image = used_store(&path).await;
        store::hold(at(&path), true).unwrap();
        let rig = start(at(&path)).await.unwrap();
        assert_eq!(rig.refusal(lost.boot(None)).await, "restored");
        match revokes {
            true => _ = rig.client().await.revoke("acme", Subject::Secret("api".into()), false).await.unwrap(),
            false => rig.push(image.push(2, "s3cret")).await,
        }
        assert_eq!(rig.refusal(lost.boot(None)).await, "deployment");
        assert_eq!(rig.refusal(image.boot(None)).await, "restored");
    }
}

/// The file is never made again: it stands for the stores that users have.
#[tokio::test]
async fn a_store_of_the_first_release_still_opens() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("db");
    store::restore(at(&path), true, &include_bytes!("backup-0.1.jsonl")[..]).unwrap();
    let rig = start(at(&path)).await.unwrap();
    let status = rig.client().await.status("acme").await.unwrap();
    assert_eq!((status.serial, status.releases.len(), status.secrets), (1, 1, ["api".into()].into()));
    assert_eq!(status.revoked, [Subject::Tool("fetch".into())].into());

    // Its value can be kept, and its build returned to.
    assert_eq!(status.secret_status["api"].age_seconds, None);
    rig.push(keeping(Image::new("acme", 99).push(2, ""))).await;
    assert_eq!(rig.client().await.rollback(back("acme")).await.unwrap().to.digest, status.releases[0].digest);
}
