use std::time::Duration;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use strongroom_protocol::admission::{FromEnclave, MAX_FROM_ENCLAVE_BYTES};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::guest::{Image, WAIT_TIMEOUT};
use crate::rig::Rig;

#[tokio::test]
async fn a_thousand_idle_and_a_thousand_garbage_connections_do_not_keep_an_enclave_out() {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
    // No connection runs out of time here, so only eviction can make room.
    let rig =
        Rig::with(|settings| (settings.limits.unproven, settings.limits.attestation_time) = (200, 10 * WAIT_TIMEOUT))
            .await;
    let (image, address) = (Image::new("acme", 1), rig.broker.addresses().admission);
    rig.push(image.push(1, "s3cret")).await;
    let (mut settled, _) = rig.admit(&image).await;
    let mut crowd = Vec::new();
    let garbage: [&[u8]; 2] = [b"GET / HTTP/1.1\r\n\r\n", b"\x16\x03\x01\x3f\xff half of a handshake"];
    for number in 0..2000 {
        let mut stream = TcpStream::connect(address).await.unwrap();
        if number % 2 == 1 {
            let _ = stream.write_all(garbage[number / 2 % 2]).await;
        }
        crowd.push(stream);
    }
    let mut silent = Vec::new();
    for _ in 0..250 {
        silent.push(rig.connect(image.boot(None)).await);
    }
    rig.admit(&image).await;
    settled.renew().await.unwrap();
}

#[tokio::test]
async fn a_peer_that_is_slow_or_too_large_is_dropped() {
    let impatient = Rig::with(|settings| settings.limits.attestation_time = Duration::from_millis(100)).await;
    let mut idle = TcpStream::connect(impatient.broker.addresses().admission).await.unwrap();
    assert!(tokio::time::timeout(WAIT_TIMEOUT, idle.read_u8()).await.unwrap().is_err());

    let rig = Rig::with(|settings| settings.limits.attestation_time = 10 * WAIT_TIMEOUT).await;
    let mut large = rig.connect(Image::new("acme", 1).boot(None)).await;
    large.evidence().await;
    large.channel.stream.write_u32(MAX_FROM_ENCLAVE_BYTES as u32 + 1).await.unwrap();
    assert!(large.try_next().await.is_err());
}

#[tokio::test]
async fn a_full_broker_asks_newcomers_to_try_again() {
    let (rig, image) = (Rig::with(|settings| settings.limits.enclaves = 1).await, Image::new("acme", 1));
    rig.push(image.push(1, "s3cret")).await;
    let (mut only, _) = rig.admit(&image).await;
    assert_eq!(rig.refusal(image.boot(None)).await, "capacity");
    only.renew().await.unwrap();
}

#[tokio::test]
async fn evidence_without_a_challenge_ends_the_connection() {
    let (rig, image) = (Rig::start().await, Image::new("acme", 1));
    rig.push(image.push(1, "s3cret")).await;
    let (mut enclave, _) = rig.admit(&image).await;
    let unasked = enclave.guest.attestation([0; 32], enclave.channel.exporter);
    enclave.send(FromEnclave::Attest(unasked.into())).await;
    assert!(enclave.try_next().await.is_err());
}

#[tokio::test]
async fn evidence_with_any_signed_byte_changed_is_refused_and_strangers_cannot_fill_the_log() {
    const TRIES: usize = 150;
    let (rig, image) = (Rig::start().await, Image::new("acme", 1));
    rig.push(image.push(1, "s3cret")).await;
    let (mut runner, started) = (TestRunner::deterministic(), std::time::Instant::now());
    for _ in 0..TRIES {
        let (part, place, mask) =
            (0..5usize, any::<prop::sample::Index>(), 1..=255u8).new_tree(&mut runner).unwrap().current();
        let mut enclave = rig.connect(image.boot(None)).await;
        let mut attestation = enclave.evidence().await;
        let (report, quote) = (&mut attestation.evidence.report, attestation.evidence.quote.as_mut().unwrap());
        let parts = [
            &mut report.bytes.0[..0x2a0],
            &mut quote.attest.0,
            &mut quote.signature.0,
            &mut quote.pcrs.0,
            &mut quote.attestation_key.0,
        ];
        *place.get_mut(parts.into_iter().nth(part).unwrap()) ^= mask;
        enclave.present(attestation).await.expect_err("changed evidence was admitted");
    }
    let windows = 1 + (started.elapsed().as_secs() as usize + 1) / 10;
    assert!((100..=100 * windows).contains(&rig.logged("refusal").await.len()));
}
