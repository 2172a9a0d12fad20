//! Who gets a volume's key, and who may move its version.

use std::path::Path;

use strongroom_broker::store::{self, Location, StorageKeys, StoreSettings};
use strongroom_client::owner::{Push, volumes};
use strongroom_protocol::admission::{FromBroker, FromEnclave, Subject};
use strongroom_protocol::sealed::BlockId;
use strongroom_protocol::sealed::broker::{Answer, Opened, Request, Turn};
use strongroom_protocol::{PublicKey, SigningKey};

use crate::guest::{Enclave, Image, build_of};
use crate::rig::{self, Rig, owner_with, storage_key};

fn push(image: &Image, serial: u64) -> Push {
    let mut push = image.push(serial, "s3cret");
    build_of(&mut push).volumes = ["notes".into()].into();
    push
}

/// Gives the answer, or the check that refused.
pub(crate) async fn ask(enclave: &mut Enclave, request: Request) -> Result<Answer, String> {
    enclave.send(FromEnclave::Volume { id: 1, request }).await;
    loop {
        if let FromBroker::Volume { answer, .. } = enclave.next().await {
            return answer.map_err(|failure| failure.check.to_string());
        }
    }
}

pub(crate) fn opening(volume: &str, caller: &str, claim: u64) -> Request {
    Request::Open { volume: volume.into(), caller: caller.into(), claim }
}

async fn open(enclave: &mut Enclave, claim: u64) -> (Turn, Box<Opened>) {
    let Answer::Opened(opened) = ask(enclave, opening("notes", "agent", claim)).await.unwrap() else {
        panic!("no key")
    };
    (Turn { id: opened.id, epoch: opened.epoch, claim }, opened)
}

pub(crate) fn commit(turn: Turn, version: u64) -> Request {
    Request::Commit(turn, BlockId::new(turn.epoch, version, 0))
}

#[tokio::test]
async fn a_key_goes_only_to_a_standing_build_that_declares_the_volume_and_its_caller() {
    let (rig, image, stranger) = (Rig::start().await, Image::new("acme", 1), Image::new("shop", 1));
    rig.push(push(&image, 1)).await;
    rig.push(stranger.push(1, "s3cret")).await;
    let ((mut enclave, _), (mut other, _)) = (rig.admit(&image).await, rig.admit(&stranger).await);
    let (turn, _) = open(&mut enclave, 1).await;
    assert_eq!(ask(&mut enclave, opening("diary", "agent", 2)).await.unwrap_err(), "volume");
    assert_eq!(ask(&mut enclave, opening("notes", "nobody", 2)).await.unwrap_err(), "volume");
    assert_eq!(ask(&mut other, opening("notes", "agent", 1)).await.unwrap_err(), "volume");
    assert_eq!(ask(&mut other, commit(turn, 1)).await.unwrap_err(), "volume_taken");

    let mut owner = rig.client().await;
    owner.revoke("acme", Subject::Caller("agent".into()), false).await.unwrap();
    assert_eq!(ask(&mut enclave, opening("notes", "agent", 2)).await.unwrap_err(), "revoked");
    assert_eq!(ask(&mut enclave, commit(turn, 1)).await.unwrap_err(), "revoked");
    owner.revoke("acme", Subject::Caller("agent".into()), true).await.unwrap();
    ask(&mut enclave, commit(turn, 1)).await.unwrap();

    let (mut barred, _) = rig.admit(&image).await;
    owner.revoke("acme", Subject::Enclave(barred.guest.key.public().id()), false).await.unwrap();
    assert!(["revoked", "lease"].contains(&&*ask(&mut barred, opening("notes", "agent", 1)).await.unwrap_err()));
}

#[tokio::test]
async fn a_request_that_comes_twice_or_late_changes_nothing() {
    let (rig, image) = (Rig::start().await, Image::new("acme", 1));
    rig.push(push(&image, 1)).await;
    let ((mut first, _), (mut second, _)) = (rig.admit(&image).await, rig.admit(&image).await);
    let (turn, _) = open(&mut first, 2).await;
    assert_eq!(open(&mut first, 2).await.0, turn);
    assert_eq!(ask(&mut first, opening("notes", "agent", 1)).await.unwrap_err(), "volume_taken");
    for version in [1, 1, 2] {
        ask(&mut first, commit(turn, version)).await.unwrap();
    }
    for request in [commit(turn, 1), commit(turn, 4), Request::Adopt(turn, None)] {
        assert_eq!(ask(&mut first, request).await.unwrap_err(), "volume_commit");
    }
    assert_eq!(rig.logged("volume_committed").await.len(), 2);

    let (later, opened) = open(&mut second, 2).await;
    assert!(later.epoch > turn.epoch && opened.root.unwrap().version() == 2);
    for request in [commit(turn, 3), commit(later, 3), Request::Confirm(turn)] {
        assert_eq!(ask(&mut first, request).await.unwrap_err(), "volume_taken");
    }
    ask(&mut second, commit(later, 3)).await.unwrap();
}

#[tokio::test]
async fn a_permit_is_its_owners_and_serves_one_key_once() {
    let (bob, image, key) = (SigningKey::generate(), Image::new("acme", 1), PublicKey([9; 32]));
    let rig = Rig::with(|settings| drop(settings.identity.owners.insert("bob".into(), owner_with(&bob)))).await;
    rig.push(push(&image, 1)).await;
    let (mut enclave, _) = rig.admit(&image).await;
    open(&mut enclave, 1).await;
    let permit = volumes::Request::Permit { which: volumes::Which { volume: "notes".into(), caller: None }, key };
    let refused = rig.client_as(&bob).await.unwrap().volumes("acme", permit.clone()).await;
    assert_eq!(refused.unwrap_err().check.name(), "owner_scope");
    assert_eq!(ask(&mut enclave, Request::Export(key)).await.unwrap_err(), "volume_taken");
    rig.client().await.volumes("acme", permit).await.unwrap();
    assert_eq!(ask(&mut enclave, Request::Export(PublicKey([8; 32]))).await.unwrap_err(), "volume_taken");
    ask(&mut enclave, Request::Export(key)).await.unwrap();
    assert_eq!(ask(&mut enclave, Request::Export(key)).await.unwrap_err(), "volume_taken");
}

pub(crate) fn edit(path: &Path, statements: &str) {
    rusqlite::Connection::open(path).unwrap().execute_batch(statements).unwrap();
}

#[tokio::test]
async fn an_earlier_store_gains_volumes_whose_rows_outlast_a_new_storage_key_and_cannot_be_turned_back() {
    let (folder, image) = (tempfile::tempdir().unwrap(), Image::new("acme", 1));
    let path = folder.path().join("db");
    let start = async |current, others: &str| {
        let keys = StorageKeys { current: storage_key(current), others: others.chars().map(storage_key).collect() };
        Rig::try_with(|settings| settings.store = StoreSettings { location: Location::Sqlite(path.clone()), keys })
            .await
    };
    store::create(rig::store(Location::Sqlite(path.clone())), true).unwrap();
    edit(&path, "DROP TABLE volumes; DROP TABLE personal; DELETE FROM migrations WHERE version >= 3");

    let rig = start('1', "").await.unwrap();
    rig.push(push(&image, 1)).await;
    let (mut enclave, _) = rig.admit(&image).await;
    let (turn, opened) = open(&mut enclave, 1).await;
    ask(&mut enclave, commit(turn, 1)).await.unwrap();
    rig.broker.stop().await.unwrap();
    assert!(!std::fs::read(&path).unwrap().windows(32).any(|bytes| bytes == opened.key.expose()));

    start('2', "1").await.unwrap().broker.stop().await.unwrap();
    let rig = start('2', "").await.unwrap();
    let (mut enclave, _) = rig.admit(&image).await;
    let (turn, again) = open(&mut enclave, 1).await;
    assert_eq!((again.key.expose(), again.root.unwrap().version()), (opened.key.expose(), 1));
    edit(&path, "CREATE TABLE earlier AS SELECT * FROM volumes");
    ask(&mut enclave, commit(turn, 2)).await.unwrap();
    rig.broker.stop().await.unwrap();

    for statement in ["UPDATE volumes SET sealed = (SELECT sealed FROM earlier)", "DELETE FROM volumes"] {
        edit(&path, statement);
        assert_eq!(start('2', "").await.err().unwrap().check.name(), "store_altered", "{statement}");
    }
}
