//! `secret set`, and pushes that keep the broker's values.

use std::sync::Arc;

use strongroom_client::owner::{NewValue, Push, SetSecret, Workload};
use strongroom_protocol::admission::Subject;
use strongroom_protocol::minting::{ClientAuth, Endpoint, Lasting, Minted, OAuth, OAuthGrant, Recipe};
use strongroom_protocol::{Failure, Secret};

use crate::distrust::policy;
use crate::guest::{Image, build_of};
use crate::rig::Rig;

pub(crate) const HOUR_MS: u64 = 3_600_000;

fn value(text: &str) -> Arc<Secret> {
    Arc::new(Secret::new(text.into()))
}

pub(crate) fn set(deployment: &str, name: &str, text: &str) -> SetSecret {
    let (deployment, name) = (deployment.into(), name.into());
    SetSecret { deployment, name, value: NewValue::Plain(value(text)), may_be_new: false, give_back: false }
}

pub(crate) fn keeping(mut push: Push) -> Push {
    let credentials = push.minted.values_mut().flat_map(|minted| minted.credentials.values_mut());
    push.secrets.values_mut().chain(credentials).for_each(|secret| *secret = value(""));
    Push { keep_secrets: true, ..push }
}

/// The build uses this secret too.
pub(crate) fn with_secret(mut push: Push, name: &str, text: &str) -> Push {
    build_of(&mut push).secrets.insert(name.into());
    push.secrets.insert(name.into(), value(text));
    push
}

pub(crate) fn check<T>(answer: Result<T, Failure>) -> &'static str {
    answer.err().map_or("none", |failure| failure.check.name())
}

#[tokio::test]
async fn a_new_value_reaches_the_current_build_and_workloads_and_takes_no_serial() {
    let (rig, old, new) = (Rig::start().await, Image::new("acme", 1), Image::new("acme", 2));
    let mut client = rig.client().await;
    rig.push(old.push(1, "first")).await;
    let job = Arc::new(Workload { policy: policy(&new.pin()), secrets: ["api".into()].into() });
    rig.push(Push { overlap_ms: HOUR_MS, workloads: [("job".into(), job)].into(), ..new.push(2, "first") }).await;

    let (mut running, _) = rig.admit(&new).await;
    let (done, lease) = tokio::join!(client.set_secret(set("acme", "api", "second")), running.attest());
    let done = done.unwrap();
    assert_eq!(lease.unwrap().secrets["api"].expose(), b"second");
    assert!(done.changed && !done.awaits_push && done.behind.is_empty());
    assert_eq!(Vec::from_iter(done.old_value_until.into_keys()), [1]);
    rig.cut_off(running).await;
    assert_eq!(rig.lease(&old).await.secrets["api"].expose(), b"first");
    let mut job = rig.connect(new.boot_job(None)).await;
    assert_eq!(job.attest().await.unwrap().secrets["api"].expose(), b"second");
    rig.cut_off(job).await;

    assert!(!client.set_secret(set("acme", "api", "second")).await.unwrap().changed);
    assert_eq!(rig.logged("secret_set").await.len(), 1);
    let set_at = client.status("acme").await.unwrap().secret_status["api"].set.clone();
    assert_eq!(set_at.as_deref(), rig.logged("secret_set").await[0]["time"].as_str());
    assert!(client.push(keeping(new.push(3, ""))).await.unwrap().changed_secrets.is_empty());
    assert_eq!(rig.lease(&new).await.secrets["api"].expose(), b"second");
    assert_eq!(client.status("acme").await.unwrap().secret_status["api"].set, set_at);
}

#[tokio::test]
async fn a_stale_push_does_not_carry_a_replaced_value_back_under_any_name() {
    let (rig, image) = (Rig::start().await, Image::new("acme", 1));
    let mut client = rig.client().await;
    rig.push(image.push(1, "first-token")).await;
    client.set_secret(set("acme", "api", "second-token")).await.unwrap();
    let renamed = with_secret(image.push(2, "second-token"), "renamed", "first-token");
    for stale in [image.push(2, "first-token"), image.push(2, "Bearer first-token"), renamed] {
        assert_eq!(check(client.push(stale).await), "stale_push");
    }
    assert_eq!(check(client.set_secret(set("acme", "api", "first-token")).await), "stale_push");
    assert_eq!(rig.lease(&image).await.secrets["api"].expose(), b"second-token");

    rig.push(image.push(2, "second-token")).await;
    let meant = client.push(Push { give_back: true, ..image.push(3, "first-token") }).await.unwrap();
    assert_eq!(meant.given_back, ["an earlier value of secret `api`".into()].into());
    rig.push(image.push(4, "first-token")).await;
}

#[tokio::test]
async fn a_new_value_replaces_all_that_pushes_gave_the_secret() {
    let (rig, image) = (Rig::start().await, Image::new("acme", 1));
    let mut client = rig.client().await;
    rig.push(image.push(1, "first")).await;
    rig.push(image.push(2, "second")).await;
    client.set_secret(set("acme", "api", "third")).await.unwrap();
    assert_eq!(check(client.push(image.push(3, "first")).await), "stale_push");
}

#[tokio::test]
async fn a_name_that_shared_the_replaced_value_keeps_it() {
    let (rig, image) = (Rig::start().await, Image::new("acme", 1));
    let (mut client, both) = (rig.client().await, |serial, api| with_secret(image.push(serial, api), "twin", "shared"));
    rig.push(both(1, "shared")).await;
    client.set_secret(set("acme", "api", "own")).await.unwrap();
    rig.push(both(2, "own")).await;
    assert_eq!(check(client.push(both(3, "shared")).await), "stale_push");
}

#[tokio::test]
async fn a_value_waits_for_the_first_push_that_uses_it_and_a_slip_in_the_name_is_refused() {
    let (rig, image) = (Rig::start().await, Image::new("acme", 1));
    let (mut client, new) =
        (rig.client().await, |name, text| SetSecret { may_be_new: true, ..set("acme", name, text) });
    assert_eq!(check(client.push(keeping(image.push(1, ""))).await), "secret");
    assert_eq!(check(client.set_secret(set("acme", "api", "first")).await), "unknown");
    assert!(client.list().await.unwrap().is_empty());
    assert!(client.set_secret(new("api", "first")).await.unwrap().awaits_push);
    assert!(client.status("acme").await.unwrap().secret_status["api"].awaits_push);
    assert_eq!(rig.refusal(image.boot(None)).await, "deployment");
    rig.push(keeping(image.push(1, ""))).await;
    assert_eq!(rig.lease(&image).await.secrets["api"].expose(), b"first");
    assert!(!client.status("acme").await.unwrap().secret_status["api"].awaits_push);

    assert_eq!(check(client.set_secret(set("acme", "apu", "second")).await), "unknown");
    let wider = |serial| keeping(with_secret(image.push(serial, ""), "extra", ""));
    client.set_secret(new("extra", "leaked")).await.unwrap();
    assert!(!rig.lease(&image).await.secrets.contains_key("extra"));
    client.revoke("acme", Subject::Secret("extra".into()), false).await.unwrap();
    assert_eq!(check(client.push(wider(2)).await), "secret");
    client.set_secret(set("acme", "extra", "fresh")).await.unwrap();
    rig.push(wider(2)).await;
    assert_eq!(rig.lease(&image).await.secrets["extra"].expose(), b"fresh");

    // What a push has dropped is not there for the next one to keep.
    rig.push(Push { overlap_ms: HOUR_MS, ..keeping(Image::new("acme", 2).push(3, "")) }).await;
    assert_eq!(check(client.push(wider(4)).await), "secret");
}

#[tokio::test]
async fn a_revoked_value_is_refused_here_and_in_the_owners_other_deployments() {
    let (rig, image) = (Rig::start().await, Image::new("acme", 1));
    let mut client = rig.client().await;
    rig.push(image.push(1, "leaked")).await;
    rig.push(Image::new("shop", 1).push(1, "other")).await;
    client.revoke("acme", Subject::Secret("api".into()), false).await.unwrap();
    assert_eq!(client.push(keeping(image.push(2, ""))).await.unwrap().revoked, [Subject::Secret("api".into())].into());
    assert!(rig.lease(&image).await.secrets.is_empty());
    for deployment in ["acme", "shop"] {
        assert_eq!(check(client.set_secret(set(deployment, "api", " leaked\n")).await), "revoked");
    }
    client.set_secret(set("acme", "api", "fresh")).await.unwrap();
    assert_eq!(rig.lease(&image).await.secrets["api"].expose(), b"fresh");
    assert!(client.status("acme").await.unwrap().revoked.is_empty());
    assert_eq!(check(client.push(Push { give_back: true, ..image.push(3, "leaked") }).await), "revoked");
}

#[tokio::test]
async fn a_value_or_a_name_out_of_bounds_is_refused() {
    let rig = Rig::start().await;
    let (mut client, image) = (rig.client().await, Image::new("acme", 1));
    rig.push(image.push(1, "first")).await;
    let (longest, too_long) = ("x".repeat(Secret::MAX_BYTES), "x".repeat(Secret::MAX_BYTES + 1));
    for (name, text, expected) in
        [("api", "", "secret"), ("api", &too_long, "secret"), ("a\npi", "x", "secret"), ("api", &longest, "none")]
    {
        assert_eq!(check(client.set_secret(SetSecret { may_be_new: true, ..set("acme", name, text) }).await), expected);
    }
    assert_eq!(check(client.push(Push { keep_secrets: true, ..image.push(2, "smuggled") }).await), "push");
}

pub(crate) fn oauth(url: &str, scope: &str) -> Recipe {
    Recipe::OAuth(OAuth {
        endpoint: Endpoint { url: url.into(), ca: Vec::new(), dial: None },
        grant: OAuthGrant::ClientCredentials,
        client_id: "agent".into(),
        client_auth: ClientAuth::Basic,
        scopes: vec![scope.into()],
        params: Default::default(),
        key_id: None,
        issuer: None,
    })
}

/// No enclave is admitted, so the broker dials nothing.
#[tokio::test]
async fn a_kept_lasting_credential_goes_only_to_the_service_that_it_was_given_for() {
    let (rig, image) = (Rig::start().await, Image::new("acme", 1));
    let mut client = rig.client().await;
    let credentials = |text| [(Lasting::ClientSecret, value(text))].into();
    let push = |serial, recipe, text| {
        let mut push = image.push(serial, "first");
        build_of(&mut push).secrets.insert("crm".into());
        push.minted.insert("crm".into(), Minted { recipe, credentials: credentials(text) });
        push
    };
    let lasting = |text, recipe: Option<Recipe>| SetSecret {
        may_be_new: recipe.is_some(),
        value: NewValue::Lasting { credentials: credentials(text), recipe: recipe.map(Box::new) },
        ..set("acme", "crm", "")
    };
    let (home, elsewhere) = ("https://login.test/token", "https://elsewhere.test/token");
    rig.push(push(1, oauth(home, "read"), "first-client")).await;
    assert_eq!(check(client.set_secret(set("acme", "crm", "plain")).await), "secret");
    assert!(!client.set_secret(lasting("second-client", None)).await.unwrap().awaits_push);
    assert_eq!(check(client.push(push(2, oauth(home, "read"), "first-client")).await), "stale_push");
    assert!(client.push(push(2, oauth(home, "read"), "second-client")).await.unwrap().changed_secrets.is_empty());

    rig.push(keeping(push(3, oauth(home, "write"), ""))).await;
    let Recipe::OAuth(mut dialled) = oauth(home, "write") else { unreachable!() };
    dialled.endpoint.dial = Some("elsewhere.test:443".into());
    for moved in [oauth(elsewhere, "write"), Recipe::OAuth(dialled)] {
        assert_eq!(check(client.push(keeping(push(4, moved, ""))).await), "secret");
    }
    let as_plain = keeping(with_secret(image.push(4, ""), "crm", ""));
    assert_eq!(check(client.push(as_plain).await), "secret");

    assert!(client.set_secret(lasting("third-client", Some(oauth(elsewhere, "write")))).await.unwrap().awaits_push);
    rig.push(keeping(push(4, oauth(home, "write"), ""))).await;
    rig.push(keeping(push(5, oauth(elsewhere, "write"), ""))).await;
    let repeated = client.push(push(6, oauth(elsewhere, "write"), "third-client")).await.unwrap();
    assert!(repeated.changed_secrets.is_empty());
}
