//! What a client gets of an agent's response beside its body.

use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use rustix::process::Signal;
use strongroom_client::{Bundle, FrontDoor};
use strongroom_protocol::receipt::VerifiedReceipt;

use crate::lab::Lab;
use crate::rig::block_on;

fn get(door: &FrontDoor, path: &str, (name, value): (&str, &str)) -> Response<Incoming> {
    block_on(door.send(Request::get(path).header(name, value).body(String::new()).unwrap())).unwrap()
}

fn receipt_path(response: &Response<Incoming>) -> String {
    response.headers()["strongroom-receipt"].to_str().unwrap().into()
}

const PLAIN: (&str, &str) = ("accept", "*/*");

#[test]
fn a_new_enclave_does_not_give_its_own_receipt_for_the_last_ones_number() {
    let (lab, _broker) = Lab::start(1);
    let ([launcher], door) = (lab.launch_all(), lab.door());
    let old = receipt_path(&get(&door, "/agents/helper/", PLAIN));
    assert!(get(&door, &old, PLAIN).status().is_success());
    launcher.daemon.end(Signal::TERM);
    let _next = lab.launch("one", 0);
    let new = receipt_path(&get(&door, "/agents/helper/", PLAIN));
    assert_eq!(old.split('?').next(), new.split('?').next());
    assert!(get(&door, &new, PLAIN).status().is_success());
    assert_eq!(get(&door, &old, PLAIN).headers()["strongroom-check"], "no_receipt");
}

#[test]
fn a_stream_that_is_closed_at_its_last_event_is_whole_and_a_redirect_stays_with_the_agent() {
    let (lab, _broker) = Lab::start(1);
    let (_launcher, door) = (lab.launch("one", 0), lab.door());
    // The gate keeps the second open however late the client closes it.
    for (path, event, failure) in [("", "[DONE]", None), ("gate", "more", Some("cancelled"))] {
        let mut response = get(&door, &format!("/agents/helper/{path}"), ("last-event", event));
        let path = receipt_path(&response);
        block_on(response.frame()).unwrap().unwrap();
        drop(response);
        let body = block_on(get(&door, &path, PLAIN).collect()).unwrap().to_bytes();
        let Bundle { signed, proof, .. } = serde_json::from_slice(&body).unwrap();
        let verified = VerifiedReceipt::check(&signed, &proof.binding.enclave_key).unwrap();
        assert_eq!(verified.receipt().failure.as_deref(), failure);
    }

    let location = |to| get(&door, "/agents/helper/", ("go-to", to)).headers().get("location").cloned();
    assert_eq!(location("/tools/pay").unwrap(), "/agents/helper/tools/pay");
    assert_eq!(location("https://strongroom.invalid/tools/pay"), None);
}
