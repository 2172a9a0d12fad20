//! Every request, asked with every role. The table is written out here, apart from the broker's own.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::json;
use strongroom_broker::{Access, Owner};
use strongroom_client::owner::Role::{Admin, Approve, Audit, Push, Revoke, Secrets};
use strongroom_client::owner::log::{self, Archive, Filter};
use strongroom_client::owner::{Login, Request, Response, Role, volumes};
use strongroom_protocol::admission::{FromEnclave, Subject};
use strongroom_protocol::minting::{Authorization, Federated, Recipe};
use strongroom_protocol::{Digest, PublicKey, Secret, SigningKey, wire};

use crate::approvals::{request, waiting};
use crate::guest::Image;
use crate::rig::Rig;
use crate::rollback::back;
use crate::setting::{keeping, set};

pub(crate) struct Row {
    pub(crate) request: Request,
    needs: Needs,
    /// How it ends for an owner who may ask it, if the rig lacks what it would take to succeed.
    fails_by: Option<&'static str>,
}

#[derive(Clone, Copy)]
enum Needs {
    /// Every owner is answered, about their own deployments.
    Nothing,
    OneOf(&'static [Role]),
    AllOf(&'static [Role]),
    /// As `OneOf(&[Approve])`, but to others than the deployment's owners the request does not exist.
    ToApprove,
    /// `audit` for the deployment that the question names.
    ItsLog,
    /// `audit` for any deployment. The answer leaves the others out.
    AnyLog,
    /// Each of these for every deployment.
    WholeLog(&'static [Role]),
}

/// In an order in which one owner can make them all.
pub(crate) fn rows(image: &Image, waiting: &str) -> Vec<Row> {
    use Needs::{AllOf, AnyLog, ItsLog, Nothing, OneOf, ToApprove, WholeLog};
    let deployment = || image.name.clone();
    let revoke = |subject, undo| Request::Revoke { deployment: deployment(), subject, undo };
    let volume = |request| Request::Volumes { deployment: deployment(), request };
    let which = || volumes::Which { volume: "work".into(), caller: None };
    let audit = |request| Request::Audit(Box::new(request));
    let filter = || Filter { deployments: [deployment()].into(), ..Filter::default() };
    let day = Filter { since_ms: Some(0), until_ms: Some(86_400_000), ..filter() };
    let (time, digest) = (String::from("2026-01-01T00:00:00.000Z"), Digest::ZERO);
    let archive =
        Archive { first: 1, last: 1, last_digest: digest, earliest: time.clone(), latest: time, file_digest: digest };
    let [code, verifier] = [(); 2].map(|()| Secret::new(b"code".into()));
    let login = Login {
        deployment: deployment(),
        secret: "api".into(),
        recipe: Recipe::Federated(Federated { audience: String::new(), exchange: None }),
        authorization: Authorization::new(code, verifier, String::new()),
    };
    let dry_run = |push| Request::Push(Box::new(strongroom_client::owner::Push { dry_run: true, ..push }));
    let (any, stoppers, admin) = (OneOf(&Role::ALL), OneOf(&[Revoke, Admin]), OneOf(&[Admin]));
    let rows = [
        (Request::Whoami, Nothing, None),
        (Request::List, Nothing, None),
        (Request::Watch { seen: None }, Nothing, None),
        (Request::Status { deployment: deployment() }, any, None),
        (Request::Granted { deployment: deployment() }, any, None),
        (Request::Pushes { deployment: deployment() }, any, None),
        (Request::Settle { id: waiting.into(), approve: true }, ToApprove, None),
        (Request::Rollback(back(&image.name)), OneOf(&[Push]), None),
        (dry_run(keeping(image.push(7, ""))), OneOf(&[Push]), None),
        (dry_run(image.push(7, "a guess")), AllOf(&[Push, Secrets]), None),
        (Request::Push(keeping(image.push(8, "")).into()), OneOf(&[Push]), None),
        (Request::Push(image.push(9, "planted").into()), AllOf(&[Push, Secrets]), None),
        (Request::SetSecret(set(&image.name, "api", "rotated").into()), OneOf(&[Secrets]), None),
        (Request::Login(login.into()), OneOf(&[Secrets]), Some("login")),
        (revoke(Subject::Secret("api".into()), false), OneOf(&[Secrets, Revoke, Admin]), None),
        (revoke(Subject::Caller("agent".into()), false), stoppers, None),
        (revoke(Subject::Tool("fetch".into()), false), stoppers, None),
        (revoke(Subject::Enclave("00".into()), false), stoppers, Some("unknown")),
        (revoke(Subject::Deployment(deployment()), false), stoppers, None),
        (revoke(Subject::Secret("api".into()), true), admin, None),
        (revoke(Subject::Deployment(deployment()), true), admin, None),
        (Request::Resume { deployment: deployment() }, admin, None),
        (volume(volumes::Request::List), OneOf(&[Audit, Admin]), None),
        (volume(volumes::Request::Permit { which: which(), key: PublicKey([9; 32]) }), admin, Some("unknown")),
        (volume(volumes::Request::Delete(which())), admin, Some("unknown")),
        (volume(volumes::Request::Accept { which: which(), version: None, root: None }), admin, Some("unknown")),
        (volume(volumes::Request::AcceptAll), admin, None),
        (volume(volumes::Request::HandOver(which())), admin, Some("unknown")),
        (Request::Forget { deployment: deployment(), caller: "agent".into() }, admin, None),
        (Request::Log { after: 0, wait: false }, WholeLog(&[Audit]), None),
        (audit(log::Request::Excerpt { filter: filter(), after: 0, so_far: None, wait: false }), ItsLog, None),
        (audit(log::Request::Latest { filter: filter(), before: None, limit: 10 }), ItsLog, None),
        (audit(log::Request::Counts { filter: day, step_ms: 3_600_000 }), ItsLog, None),
        (audit(log::Request::Call { entry: 1 }), AnyLog, Some("unknown")),
        (audit(log::Request::Archives), AnyLog, None),
        (audit(log::Request::Archive(archive)), WholeLog(&[Audit, Admin]), Some("archive")),
    ];
    rows.map(|(request, needs, fails_by)| Row { request, needs, fails_by }).into()
}

/// The names of an enum's variants, which serde lists when it meets another.
fn variants<T: DeserializeOwned>() -> BTreeSet<String> {
    let error = serde_json::from_str::<T>("\"?\"").err().unwrap().to_string();
    error.split('`').skip(3).step_by(2).map(String::from).collect()
}

fn variant(request: &impl Serialize) -> String {
    let encoded = wire::encode(request);
    let with_fields = |_| wire::decode::<BTreeMap<String, IgnoredAny>>(&encoded).unwrap().pop_first().unwrap().0;
    wire::decode(&encoded).unwrap_or_else(with_fields)
}

#[test]
fn every_kind_of_request_has_a_row() {
    let [mut all, mut of_volumes, mut of_the_log] = [const { BTreeSet::new() }; 3];
    for Row { request, .. } in rows(&Image::new("acme", 1), "00") {
        all.insert(variant(&request));
        match request {
            Request::Volumes { request, .. } => drop(of_volumes.insert(variant(&request))),
            Request::Audit(request) => drop(of_the_log.insert(variant(&request))),
            _ => {}
        }
    }
    assert_eq!(all, variants::<Request>());
    assert_eq!(of_volumes, variants::<volumes::Request>());
    assert_eq!(of_the_log, variants::<log::Request>());
    assert_eq!(BTreeSet::from_iter(Role::ALL.map(|role| role.to_string())), variants::<Role>());
}

/// What an owner should have: in `acme`, in another deployment only, and for the whole broker.
#[derive(Default)]
struct Expected<'a> {
    here: &'a [Role],
    elsewhere: &'a [Role],
    everywhere: &'a [Role],
}

impl Expected<'_> {
    /// The checks that may refuse it, or none.
    fn refusal(&self, needs: Needs) -> &'static [&'static str] {
        let Self { here, elsewhere, everywhere } = self;
        let in_acme: &[_] = if here.is_empty() { &["owner_scope"] } else { &["owner_role"] };
        let audits = here.contains(&Audit) || elsewhere.contains(&Audit) || everywhere.contains(&Audit);
        let of_the_log: &[_] = &["owner_role", "owner_scope"];
        let (is_allowed, checks) = match needs {
            Needs::Nothing => (true, in_acme),
            Needs::OneOf(roles) => (roles.iter().any(|role| here.contains(role)), in_acme),
            Needs::AllOf(roles) => (roles.iter().all(|role| here.contains(role)), in_acme),
            Needs::ToApprove => (here.contains(&Approve), if here.is_empty() { &["unknown"][..] } else { in_acme }),
            Needs::ItsLog => (here.contains(&Audit) || everywhere.contains(&Audit), of_the_log),
            Needs::AnyLog => (audits, of_the_log),
            Needs::WholeLog(roles) => (roles.iter().all(|role| everywhere.contains(role)), of_the_log),
        };
        if is_allowed { &[] } else { checks }
    }
}

/// Alice has pushed two builds of `acme`, in which a request waits. Then Bob asks everything.
async fn walk(access: Access, expected: Expected<'_>) {
    let (bob, who) = (SigningKey::generate(), json!(access));
    let owner = Owner { key: bob.public(), access };
    let rig = Rig::with(|settings| drop(settings.identity.owners.insert("bob".into(), owner))).await;
    let image = Image::new("acme", 2);
    rig.push(Image::new("acme", 1).push(1, "s3cret")).await;
    rig.push(image.push(2, "s3cret")).await;
    let (mut enclave, _) = rig.admit(&image).await;
    enclave.send(FromEnclave::Ask(request(1, "private").into())).await;
    let id = waiting(&rig, 1).await[0].id();
    rig.cut_off(enclave).await;

    let (mut client, mut alice) = (rig.client_as(&bob).await.unwrap(), rig.client().await);
    for (number, Row { request, needs, fails_by }) in rows(&image, &id).into_iter().enumerate() {
        let (what, before) = (format!("row {number}, {}, as {who}", variant(&request)), alice.watch(None).await);
        let (answer, refusals) = (client.ask(&request).await, expected.refusal(needs));
        let check = answer.as_ref().err().map(|failure| failure.check.name());
        if !refusals.is_empty() {
            assert!(check.is_some_and(|check| refusals.contains(&check)), "{what}: {answer:?}");
            assert_eq!(alice.watch(None).await.unwrap().mark, before.unwrap().mark, "{what} changed something");
            continue;
        }
        assert_eq!(check, fails_by, "{what}: {answer:?}");
        let sees_acme = !expected.here.is_empty();
        match answer {
            Ok(Response::Whoami(me)) => {
                assert_eq!(me.roles.get("acme").cloned().unwrap_or_default(), expected.here.iter().copied().collect());
                assert_eq!(me.reads_whole_log, expected.everywhere.contains(&Audit), "{what}");
            }
            Ok(Response::List(names)) => assert_eq!(names.contains_key("acme"), sees_acme, "{what}"),
            Ok(Response::Watched(all)) => assert_eq!(all.deployments.contains_key("acme"), sees_acme, "{what}"),
            Ok(Response::Status(status)) => {
                let shown = usize::from(expected.here.contains(&Approve));
                assert_eq!((status.approvals.len(), status.unlisted_approvals), (shown, 1 - shown), "{what}");
            }
            _ => {}
        }
    }
}

fn with(roles: &[Role], deployment: &str) -> Access {
    Access::Roles(roles.iter().map(|role| (*role, [deployment.into()].into())).collect())
}

#[tokio::test]
async fn each_role_gets_exactly_its_own_requests_in_and_out_of_its_scope() {
    let alone = Role::ALL.map(|role| vec![role]);
    for roles in alone.into_iter().chain([vec![Push, Secrets], vec![Audit, Admin]]) {
        let roles = &roles[..];
        walk(with(roles, "acme"), Expected { here: roles, ..Expected::default() }).await;
        walk(with(roles, "other"), Expected { elsewhere: roles, ..Expected::default() }).await;
        walk(with(roles, "*"), Expected { here: roles, elsewhere: roles, everywhere: roles }).await;
    }
    walk(with(&[], "acme"), Expected::default()).await;
}

#[tokio::test]
async fn a_role_in_one_deployment_adds_nothing_to_a_role_in_another() {
    let mut roles = BTreeMap::from(Role::ALL.map(|role| (role, BTreeSet::from(["other".to_owned()]))));
    roles.insert(Approve, ["acme".into()].into());
    walk(Access::Roles(roles), Expected { here: &[Approve], elsewhere: &Role::ALL, everywhere: &[] }).await;
}

#[tokio::test]
async fn owners_without_roles_have_what_they_had_before_there_were_any() {
    let (names, whole_log) = (|name: &str| [name.into()].into(), &[Audit, Admin]);
    let but_audit = &[Push, Secrets, Approve, Revoke, Admin];
    walk(Access::AlsoOwns(names("acme")), Expected { here: &Role::ALL, elsewhere: &[], everywhere: whole_log }).await;
    walk(Access::AlsoOwns(names("other")), Expected { everywhere: whole_log, ..Expected::default() }).await;
    walk(Access::Deployments(names("acme")), Expected { here: but_audit, ..Expected::default() }).await;
    walk(Access::Deployments(names("other")), Expected { elsewhere: but_audit, ..Expected::default() }).await;
}

#[tokio::test]
async fn beginning_a_deployment_gives_a_role_nothing_more_and_the_log_says_who_has_which() {
    let ci = SigningKey::generate();
    let owner = Owner { key: ci.public(), access: with(&[Push, Secrets], "acme") };
    let rig = Rig::with(|settings| drop(settings.identity.owners.insert("ci".into(), owner))).await;
    let mut client = rig.client_as(&ci).await.unwrap();
    client.push(Image::new("acme", 1).push(1, "s3cret")).await.unwrap();
    assert_eq!(client.whoami().await.unwrap().roles["acme"], [Push, Secrets].into());
    assert_eq!(client.push(Image::new("other", 1).push(1, "s3cret")).await.unwrap_err().check.name(), "owner_scope");
    let roles = json!({ "alice": { "also_owns": [] }, "ci": { "roles": { "push": ["acme"], "secrets": ["acme"] } } });
    assert_eq!(rig.logged("access").await[0]["roles"], roles);
}

#[tokio::test]
async fn an_approver_is_woken_by_a_request_of_their_own_deployment() {
    let (bob, image) = (SigningKey::generate(), Image::new("acme", 1));
    let owner = Owner { key: bob.public(), access: with(&[Approve], "acme") };
    let rig = Rig::with(|settings| drop(settings.identity.owners.insert("bob".into(), owner))).await;
    rig.push(image.push(1, "s3cret")).await;
    let mut client = rig.client_as(&bob).await.unwrap();
    let quiet = client.watch(None).await.unwrap();
    let others = async {
        rig.push(Image::new("other", 1).push(1, "s3cret")).await;
        let (mut enclave, _) = rig.admit(&image).await;
        enclave.send(FromEnclave::Ask(request(1, "hello").into())).await;
        enclave
    };
    let (woken, _enclave) = tokio::join!(client.watch(Some(quiet.mark)), others);
    let woken = woken.unwrap().deployments;
    assert_eq!((quiet.deployments["acme"].waiting, woken["acme"].waiting, woken.len()), (0, 1, 1));
}
