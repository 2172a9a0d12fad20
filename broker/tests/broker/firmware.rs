use strongroom_attestation::snp::Roots;
use strongroom_protocol::Digest;
use strongroom_protocol::boot::Mode;

use crate::guest::{Image, build_of};
use crate::rig::{Rig, trust};

const WITHDRAWN: &str = "00f045ef7725035295bb43d9ae942b26ca4f5abecf7b0d0513dfdb4a1e40cf8e";

#[tokio::test]
async fn a_production_broker_refuses_a_push_of_withdrawn_firmware() {
    let rig = Rig::with(|settings| settings.trust = trust(Roots::amd())).await;
    let push_with = |firmware: Digest| {
        let mut push = Image::new("acme", 1).push(1, "a-strong-enough-s3cret");
        let reference = &mut build_of(&mut push).reference;
        reference.mode = Mode::Hardware;
        reference.inputs.insert("firmware".into(), firmware);
        push
    };
    let withdrawn = Digest(hex::FromHex::from_hex(WITHDRAWN).unwrap());
    let refusal = rig.client().await.push(push_with(withdrawn)).await.unwrap_err();
    assert!(refusal.check.name() == "firmware" && refusal.message.contains("option ROMs"), "{refusal}");
    rig.push(push_with(Digest::of(b"another firmware"))).await;
}
