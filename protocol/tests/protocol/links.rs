use serde_json::json;
use strongroom_protocol::link::{End, Link, Mismatch};
use strongroom_protocol::relay::{self, GuestRequest};
use strongroom_protocol::{Check, Failure, FailureKind, wire};

#[test]
fn a_mismatch_names_the_part_to_upgrade() {
    let message = |link: Link, end, theirs| link.check(end, theirs).unwrap_err().to_string();
    let (older, newer) = (Link::Owner.version() - 1, Link::Owner.version() + 1);
    assert!(message(Link::Owner, End::Client, older).ends_with("upgrade the broker"));
    assert!(message(Link::Owner, End::Server, newer).ends_with("upgrade the broker"));
    assert!(message(Link::Owner, End::Client, newer).ends_with("on the owner's machine"));
    assert!(message(Link::Call, End::Client, 1).contains("build it again"));
    let failure = Failure::from(Link::Admission.check(End::Client, 1).unwrap_err());
    assert_eq!((failure.kind, failure.check), (FailureKind::Unavailable, Check::Version));
}

#[tokio::test]
async fn a_launcher_takes_requests_only_in_its_own_version() {
    let take = async |opening: serde_json::Value| {
        let mut bytes = Vec::new();
        wire::send(&mut bytes, &opening).await.unwrap();
        relay::take_request(&mut &bytes[..]).await.map_err(|error| Mismatch::behind(&error).unwrap().to_string())
    };
    let versioned = |version| json!({ "version": version, "request": GuestRequest::Broker });
    assert!(matches!(take(versioned(Link::Relay.version())).await, Ok(GuestRequest::Broker)));
    assert!(take(versioned(Link::Relay.version() + 1)).await.unwrap_err().ends_with("on the host"));
    assert!(take(json!(GuestRequest::Broker)).await.unwrap_err().contains("release 0.1, build it again"));
}
