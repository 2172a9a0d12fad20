use strongroom_client::owner::Approval;
use strongroom_protocol::admission::{ApprovalRequest, FromBroker, FromEnclave, Verdict};

use crate::guest::{Enclave, Image, WAIT_TIMEOUT};
use crate::rig::Rig;

pub(crate) fn request(id: u64, body: &str) -> ApprovalRequest {
    ApprovalRequest {
        id,
        caller: "agent".into(),
        tool: "fetch".into(),
        upstream: "api".into(),
        rule: "POST /issues".into(),
        method: "POST".into(),
        url: "https://api.test/issues".into(),
        headers: vec![("accept".into(), "*/*".into())],
        body: body.as_bytes().into(),
    }
}

pub(crate) async fn waiting(rig: &Rig, count: usize) -> Vec<Approval> {
    let mut client = rig.client().await;
    let listed = async {
        loop {
            match client.status("acme").await.unwrap().approvals {
                approvals if approvals.len() == count => return approvals,
                _ => tokio::task::yield_now().await,
            }
        }
    };
    tokio::time::timeout(WAIT_TIMEOUT, listed).await.unwrap()
}

async fn verdict_on(enclave: &mut Enclave, asked: &ApprovalRequest) -> Verdict {
    let FromBroker::Answer { id, request, verdict } = enclave.next().await else { panic!("expected an answer") };
    assert_eq!((id, request), (asked.id, asked.digest()));
    verdict
}

#[tokio::test]
async fn an_approval_settles_one_request_of_one_enclave_once() {
    let (rig, image) = (Rig::start().await, Image::new("acme", 1));
    rig.push(image.push(1, "s3cret")).await;
    let ((mut first, _), (mut second, _), asked) =
        (rig.admit(&image).await, rig.admit(&image).await, request(1, "hello"));
    first.send(FromEnclave::Ask(asked.clone().into())).await;
    let shown = waiting(&rig, 1).await.remove(0);
    assert_eq!(shown.request, asked);
    second.send(FromEnclave::Ask(asked.clone().into())).await;
    waiting(&rig, 2).await;

    let mut client = rig.client().await;
    client.settle(&shown.id().to_uppercase(), true).await.unwrap();
    assert_eq!(verdict_on(&mut first, &asked).await, Verdict::Approved);
    assert_eq!(client.settle(&shown.id(), true).await.unwrap_err().check.name(), "settled");
    client.settle(&waiting(&rig, 1).await[0].id(), false).await.unwrap();
    assert_eq!(verdict_on(&mut second, &asked).await, Verdict::Denied);

    for other in [request(2, "hello"), request(1, "hullo")] {
        first.send(FromEnclave::Ask(other.into())).await;
    }
    waiting(&rig, 2).await;
    let settled = rig.logged("approval_settled").await;
    assert_eq!((&settled[0]["settlement"], &settled[0]["owner"]), (&"approved".into(), &"alice".into()));
}

#[tokio::test]
async fn a_request_outlives_its_connection_and_not_its_call() {
    let (rig, image) = (Rig::start().await, Image::new("acme", 1));
    rig.push(image.push(1, "s3cret")).await;
    let ((mut enclave, _), asked) = (rig.admit(&image).await, request(1, "hello"));
    enclave.send(FromEnclave::Ask(asked.clone().into())).await;
    let id = waiting(&rig, 1).await[0].id();
    drop(enclave.channel);
    rig.client().await.settle(&id, true).await.unwrap();
    let mut enclave = rig.connect(enclave.guest).await;
    enclave.attest().await.unwrap();
    enclave.send(FromEnclave::Ask(asked.clone().into())).await;
    assert_eq!(verdict_on(&mut enclave, &asked).await, Verdict::Approved);

    enclave.send(FromEnclave::Ask(request(2, "hello").into())).await;
    let id = waiting(&rig, 1).await[0].id();
    enclave.send(FromEnclave::Withdraw { id: 2 }).await;
    waiting(&rig, 0).await;
    assert_eq!(rig.client().await.settle(&id, true).await.unwrap_err().check.name(), "settled");
}

#[tokio::test]
async fn a_request_that_nobody_settles_times_out() {
    let (rig, image) = (Rig::start().await, Image::new("acme", 1));
    let mut push = image.push(1, "s3cret");
    push.terms.approval_timeout_ms = 1000;
    rig.push(push).await;
    let ((mut enclave, _), asked) = (rig.admit(&image).await, request(1, "hello"));
    enclave.send(FromEnclave::Ask(asked.clone().into())).await;
    assert_eq!(verdict_on(&mut enclave, &asked).await, Verdict::TimedOut);
    let id = rig.logged("approval_requested").await[0]["id"].as_str().unwrap().to_owned();
    assert_eq!(rig.client().await.settle(&id, true).await.unwrap_err().check.name(), "settled");
}

#[tokio::test]
async fn the_deadline_is_no_later_than_the_end_of_the_enclave() {
    let (rig, image) = (Rig::start().await, Image::new("acme", 1));
    let mut push = image.push(1, "s3cret");
    push.terms.approval_timeout_ms = 3_600_000;
    rig.push(push).await;
    let (mut enclave, lease) = rig.admit(&image).await;
    enclave.send(FromEnclave::Ask(request(1, "hello").into())).await;
    assert!(waiting(&rig, 1).await[0].deadline_ms >= lease.now_ms + 3_600_000);

    drop(enclave.channel);
    let shortened = async { while waiting(&rig, 1).await[0].deadline_ms != lease.now_ms + lease.duration_ms {} };
    tokio::time::timeout(WAIT_TIMEOUT, shortened).await.unwrap();

    let mut newer = Image::new("acme", 2).push(2, "s3cret");
    newer.overlap_ms = 1_800_000;
    rig.push(newer).await;
    let mut enclave = rig.connect(enclave.guest).await;
    let lease = enclave.attest().await.unwrap();
    let deadline_ms = waiting(&rig, 1).await[0].deadline_ms;
    assert!((lease.now_ms + lease.duration_ms + 1..=lease.now_ms + 1_800_000).contains(&deadline_ms));
}
