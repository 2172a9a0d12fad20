use std::sync::Arc;

use strongroom_broker::{Access, Identity, Owner};
use strongroom_client::owner::{Request, Response};
use strongroom_protocol::tls::{self, Peer, Purpose};
use strongroom_protocol::{Failure, SigningKey, wire};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use crate::guest::{Image, build_of};
use crate::rig::{Rig, copy, owner_with};
use crate::roles::rows;

fn every_request(image: &Image) -> Vec<Request> {
    rows(image, "00").into_iter().map(|row| row.request).collect()
}

/// Sends the request without waiting for a welcome, and returns whether any answer came.
async fn is_answered(mut stream: impl AsyncRead + AsyncWrite + Unpin, request: &Request) -> bool {
    let _ = wire::send(&mut stream, request).await;
    let _: Result<Result<(), Failure>, _> = wire::receive(&mut stream, 1 << 20).await;
    wire::receive::<Result<Response, Failure>>(&mut stream, 1 << 20).await.is_ok()
}

fn keyless_client() -> tokio_rustls::TlsConnector {
    let builder = rustls::ClientConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions();
    let verifier = Arc::new(Peer::JudgedLater);
    let mut config = builder.unwrap().dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth();
    config.alpn_protocols = vec![b"strongroom-owner/1".to_vec()];
    Arc::new(config).into()
}

#[tokio::test]
async fn every_owner_route_refuses_a_callers_key_and_no_key() {
    let (rig, image, caller) = (Rig::start().await, Image::new("acme", 1), SigningKey::generate());
    let mut push = image.push(1, "s3cret");
    build_of(&mut push).callers.insert("agent".into(), caller.public());
    rig.push(push).await;
    let addresses = rig.broker.addresses();
    let dial = async |address| TcpStream::connect(address).await.unwrap();
    let with_key = |key| tls::Client::new(Purpose::Owner, key, Peer::JudgedLater);

    assert_eq!(rig.client_as(&caller).await.err().unwrap().check.name(), "owner_key");
    for request in every_request(&image) {
        let as_caller = with_key(&caller).connect(dial(addresses.owner).await).await.unwrap();
        assert!(!is_answered(as_caller.stream, &request).await);
        if let Ok(keyless) = keyless_client().connect("broker".try_into().unwrap(), dial(addresses.owner).await).await {
            assert!(!is_answered(keyless, &request).await);
        }
        assert!(!is_answered(dial(addresses.owner).await, &request).await);
        assert!(with_key(&rig.owner).connect(dial(addresses.admission).await).await.is_err());
    }
    assert_eq!(rig.admit(&image).await.1.secrets["api"].expose(), b"s3cret");
    assert_eq!(rig.logged("owner_refusal").await.len(), 1 + every_request(&image).len());

    for request in every_request(&Image::new("other", 1)) {
        let as_owner = with_key(&rig.owner).connect(dial(addresses.owner).await).await.unwrap();
        assert!(is_answered(as_owner.stream, &request).await);
    }
}

#[tokio::test]
async fn a_deployment_belongs_to_its_first_pusher_and_to_those_named_for_it() {
    let (bob, acme) = (SigningKey::generate(), Image::new("acme", 1));
    let rig = Rig::with(|settings| drop(settings.identity.owners.insert("bob".into(), owner_with(&bob)))).await;
    let mut client = rig.client_as(&bob).await.unwrap();
    rig.push(acme.push(1, "s3cret")).await;
    client.push(Image::new("bobs", 1).push(1, "of bob")).await.unwrap();
    assert_eq!(client.push(acme.push(2, "of bob")).await.unwrap_err().check.name(), "owner_scope");
    assert_eq!(Vec::from_iter(client.list().await.unwrap().into_keys()), ["bobs"]);
    assert_eq!(rig.admit(&acme).await.1.secrets["api"].expose(), b"s3cret");

    let named = || ["acme".into()].into();
    let ways = [
        (Owner { access: Access::AlsoOwns(named()), ..owner_with(&bob) }, true),
        (Owner { access: Access::Deployments(named()), ..owner_with(&bob) }, true),
        // Having pushed it since does not make it his.
        (owner_with(&bob), false),
    ];
    for (serial, (bob, is_taken)) in (2..).zip(ways) {
        let owners = [("alice".into(), owner_with(&rig.owner)), ("bob".into(), bob)].into();
        rig.broker.set_identity(Identity::new(copy(&rig.key), owners)).await;
        assert_eq!(client.push(acme.push(serial, "of bob")).await.is_ok(), is_taken);
    }
    assert_eq!(rig.client().await.status("acme").await.unwrap().owner.unwrap(), "alice");
}

#[tokio::test]
async fn a_removed_owner_is_refused_on_a_connection_that_is_open() {
    let (rig, successor) = (Rig::start().await, SigningKey::generate());
    let mut client = rig.client().await;
    let owners = [("alice".into(), owner_with(&successor))].into();
    rig.broker.set_identity(Identity::new(copy(&rig.key), owners)).await;
    assert_eq!(client.list().await.unwrap_err().check.name(), "owner_key");
    rig.client_as(&successor).await.unwrap().list().await.unwrap();
}

#[tokio::test]
async fn an_owners_key_cannot_be_a_callers() {
    let rig = Rig::start().await;
    let mut push = Image::new("acme", 1).push(1, "s3cret");
    build_of(&mut push).callers.insert("agent".into(), rig.owner.public());
    assert_eq!(rig.client().await.push(push).await.unwrap_err().check.name(), "caller_is_owner");
}
