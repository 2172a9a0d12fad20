//! Callers' own secrets: who gets them, who hears of a change, and what the store keeps.

use strongroom_broker::store::{self, Location, StorageKeys, StoreSettings};
use strongroom_client::owner::{Push, volumes};
use strongroom_protocol::admission::{FromBroker, FromEnclave, Lease, Subject};
use strongroom_protocol::minting::{LoginPage, Minted, OAuthGrant, Recipe};
use strongroom_protocol::personal::broker::{Answer, Changed, Request, Wanted};
use strongroom_protocol::personal::{MAX_VALUE_BYTES, Request as Asked};
use strongroom_protocol::sealed::broker as sealed;
use strongroom_protocol::{Secret, wire};

use crate::guest::{Enclave, Image, build_of};
use crate::people::{self, ISSUER, caller, open, people};
use crate::rig::{self, Rig, storage_key};
use crate::setting::oauth;
use crate::volumes::edit;

fn push(image: &Image, serial: u64) -> Push {
    let tables = [("staff", ISSUER), ("team", ISSUER), ("guests", "https://x.test")];
    people::push(image, serial, &tables.map(|(table, issuer)| (table, people(issuer, &[table]))))
}

/// Gives the answer, or the check that refused. It frees deleted volumes as a host would.
async fn ask(enclave: &mut Enclave, caller: &str, what: Wanted) -> Result<Answer, String> {
    enclave.send(FromEnclave::Personal { id: 1, request: Request { caller: caller.into(), what }.into() }).await;
    loop {
        match enclave.next().await {
            FromBroker::Personal { answer, .. } => return answer.map_err(|failure| failure.check.to_string()),
            FromBroker::VolumeNews(sealed::News::Deleted(id)) => {
                enclave.send(FromEnclave::Volume { id: 2, request: sealed::Request::Freed(id) }).await;
            }
            _ => {}
        }
    }
}

async fn set(enclave: &mut Enclave, caller: &str, value: &str) -> Result<(), String> {
    let request = Asked::Set { secret: "calendar".into(), value: Secret::new(value.into()) };
    ask(enclave, caller, Wanted::Asked(request)).await.map(drop)
}

async fn unset(enclave: &mut Enclave, caller: &str) {
    ask(enclave, caller, Wanted::Asked(Asked::Unset { secret: "calendar".into() })).await.unwrap();
}

/// The value, or the check that refused.
async fn value(enclave: &mut Enclave, caller: &str) -> String {
    match ask(enclave, caller, Wanted::Value("calendar".into())).await {
        Ok(Answer::Value(lent)) => String::from_utf8(lent.token.value.expose().into()).unwrap(),
        other => other.unwrap_err(),
    }
}

/// The next changes that it is told of, and their mark.
async fn news(enclave: &mut Enclave) -> (Vec<(String, Changed)>, u64) {
    loop {
        if let FromBroker::PersonalNews(news) = enclave.next().await {
            return (news.changes.into_iter().map(|change| (change.caller, change.what)).collect(), news.mark);
        }
    }
}

#[tokio::test]
async fn a_value_goes_only_to_its_own_deployment_for_its_own_caller() {
    let (rig, image, stranger) = (Rig::start().await, Image::new("acme", 1), Image::new("shop", 1));
    rig.push(push(&image, 1)).await;
    rig.push(push(&stranger, 1)).await;
    let ((mut enclave, lease), (mut other, _)) = (rig.admit(&image).await, rig.admit(&stranger).await);
    assert_eq!(Vec::from_iter(lease.secrets.keys()), ["api"]);
    set(&mut enclave, "staff/ada", "of-ada").await.unwrap();
    set(&mut enclave, "agent", "of-agent").await.unwrap();
    let expected = [
        ("staff/ada", "of-ada"),
        ("team/ada", "of-ada"),
        ("agent", "of-agent"),
        ("guests/ada", "caller_secret"),
        ("staff/bob", "caller_secret"),
        ("staff", "caller"),
    ];
    for (caller, answer) in expected {
        assert_eq!(value(&mut enclave, caller).await, answer, "{caller}");
    }
    assert_eq!(value(&mut other, "staff/ada").await, "caller_secret");
    assert_eq!(ask(&mut enclave, "agent", Wanted::Value("api".into())).await.unwrap_err(), "caller_secret");
    for unfit in [String::new(), "x".repeat(MAX_VALUE_BYTES + 1)] {
        assert_eq!(set(&mut enclave, "agent", &unfit).await.unwrap_err(), "caller_secret");
    }
    assert_eq!(rig.logged("caller_secret_release").await.len(), 3);
    assert_eq!(rig.client().await.status("acme").await.unwrap().per_caller, [("calendar".into(), 2)].into());
}

#[tokio::test]
async fn a_revocation_withholds_a_value_and_leaves_its_caller_the_right_to_delete_it() {
    let (rig, image) = (Rig::start().await, Image::new("acme", 1));
    rig.push(push(&image, 1)).await;
    let mut owner = rig.client().await;
    set(&mut rig.admit(&image).await.0, "staff/ada", "of-ada").await.unwrap();
    for subject in [caller("team/ada"), caller("staff"), Subject::Secret("calendar".into())] {
        let (mut enclave, _) = rig.admit(&image).await;
        assert_eq!(value(&mut enclave, "staff/ada").await, "of-ada");
        owner.revoke("acme", subject.clone(), false).await.unwrap();
        assert_eq!(value(&mut enclave, "staff/ada").await, "revoked");
        assert_eq!(set(&mut enclave, "staff/ada", "another").await.unwrap_err(), "revoked");
        owner.revoke("acme", subject, true).await.unwrap();
    }
    let (mut enclave, _) = rig.admit(&image).await;
    owner.revoke("acme", caller("staff/ada"), false).await.unwrap();
    for _ in 0..2 {
        ask(&mut enclave, "staff/ada", Wanted::Asked(Asked::Forget)).await.unwrap();
    }
    let [entry] = &rig.logged("caller_forgotten").await[..] else { panic!("it is not logged once") };
    assert_eq!(entry["secrets"][0], "calendar");
    rig.push(Push { overlap_ms: 0, ..push(&Image::new("acme", 2), 2) }).await;
    assert_eq!(set(&mut enclave, "staff/bob", "of-bob").await.unwrap_err(), "lease");
}

/// Nobody asks for a token, so the broker dials nothing.
#[tokio::test]
async fn other_scopes_log_callers_out_and_lift_no_revocation() {
    let (rig, image) = (Rig::start().await, Image::new("acme", 1));
    let with_login = |serial, scope| {
        let Recipe::OAuth(mut table) = oauth("https://login.test/token", scope) else { unreachable!() };
        table.grant = OAuthGrant::Refresh;
        let mut push = push(&image, serial);
        let page = LoginPage { url: None, params: [].into(), redirect_url: None, issuer: None };
        build_of(&mut push).per_caller.insert("calendar".into(), Some(page));
        push.minted.insert("calendar".into(), Minted { recipe: Recipe::OAuth(table), credentials: [].into() });
        push
    };
    let (mut owner, calendar) = (rig.client().await, Subject::Secret("calendar".into()));
    rig.push(with_login(1, "write")).await;
    let (mut enclave, _) = rig.admit(&image).await;
    set(&mut enclave, "staff/ada", "refresh-token").await.unwrap();
    rig.cut_off(enclave).await;
    assert_eq!(owner.status("acme").await.unwrap().per_caller["calendar"], 1);

    owner.revoke("acme", calendar.clone(), false).await.unwrap();
    assert_eq!(owner.push(with_login(2, "read")).await.unwrap().revoked, [calendar.clone()].into());
    assert_eq!(owner.status("acme").await.unwrap().per_caller["calendar"], 0);
    assert_eq!(set(&mut rig.admit(&image).await.0, "staff/ada", "another").await.unwrap_err(), "revoked");
    assert!(owner.revoke("acme", calendar, true).await.unwrap());
    set(&mut rig.admit(&image).await.0, "staff/ada", "another").await.unwrap();
}

/// An enclave may have a value that a restored store lacks.
#[tokio::test]
async fn enclaves_hear_of_the_removal_of_a_value_that_the_store_does_not_have() {
    let (rig, image) = (Rig::start().await, Image::new("acme", 1));
    rig.push(push(&image, 1)).await;
    let ((mut asking, _), (mut other, _)) = (rig.admit(&image).await, rig.admit(&image).await);
    other.send(FromEnclave::FollowCallers(None)).await;
    assert_eq!(news(&mut other).await.0, []);
    unset(&mut asking, "guests/bob").await;
    assert_eq!(news(&mut other).await.0, [("guests/bob".into(), Changed::Unset("calendar".into()))]);
    assert!(rig.logged("caller_secret_deleted").await.is_empty());
}

#[tokio::test]
async fn every_enclave_hears_of_a_change_even_if_it_was_cut_off_meanwhile() {
    let (rig, image) = (Rig::start().await, Image::new("acme", 1));
    rig.push(push(&image, 1)).await;
    let ((mut asking, _), (mut other, _)) = (rig.admit(&image).await, rig.admit(&image).await);
    set(&mut asking, "guests/bob", "before it followed").await.unwrap();
    other.send(FromEnclave::FollowCallers(None)).await;
    assert_eq!(news(&mut other).await.0, []);
    set(&mut asking, "staff/ada", "of-ada").await.unwrap();
    let (changes, mark) = news(&mut other).await;
    assert_eq!(changes, ["staff/ada", "team/ada"].map(|name| (name.into(), Changed::Set("calendar".into()))));

    let guest = other.guest;
    drop(other.channel);
    ask(&mut asking, "guests/bob", Wanted::Asked(Asked::Forget)).await.unwrap();
    let mut other = rig.connect(guest).await;
    other.attest().await.unwrap();
    other.send(FromEnclave::FollowCallers(Some(mark))).await;
    assert_eq!(news(&mut other).await, (Vec::new(), mark));
    let missed = [Changed::Unset("calendar".into()), Changed::Forgotten].map(|what| ("guests/bob".to_owned(), what));
    assert_eq!(news(&mut other).await.0, missed);
}

#[tokio::test]
async fn forgetting_takes_a_persons_secrets_and_volumes_under_each_name_and_nobody_elses() {
    let (rig, image) = (Rig::start().await, Image::new("acme", 1));
    rig.push(push(&image, 1)).await;
    let (mut enclave, _) = rig.admit(&image).await;
    let mut keys = Vec::new();
    for (claim, name) in (1..).zip(["staff/ada", "team/ada", "guests/ada", "staff/bob"]) {
        keys.push(open(&mut enclave, name, claim).await.unwrap().1.key);
        set(&mut enclave, name, name).await.unwrap();
    }
    ask(&mut enclave, "staff/ada", Wanted::Asked(Asked::Forget)).await.unwrap();
    let listed = rig.client().await.volumes("acme", volumes::Request::List).await.unwrap();
    assert_eq!(Vec::from_iter(listed.iter().map(|volume| &volume.caller)), ["guests/ada", "staff/bob"]);
    for (name, answer) in [("team/ada", "caller_secret"), ("guests/ada", "guests/ada"), ("staff/bob", "staff/bob")] {
        assert_eq!(value(&mut enclave, name).await, answer);
    }
    let (mut later, _) = rig.admit(&image).await;
    assert_ne!(open(&mut later, "staff/ada", 1).await.unwrap().1.key.expose(), keys[0].expose());
    assert_eq!(rig.logged("caller_forgotten").await[0]["volumes"][0], "notes");
}

#[tokio::test]
async fn an_owner_deletes_what_is_held_for_a_person_whose_table_is_gone() {
    let (rig, image) = (Rig::start().await, Image::new("acme", 1));
    rig.push(push(&image, 1)).await;
    let ((mut enclave, _), mut owner) = (rig.admit(&image).await, rig.client().await);
    for name in ["guests/auth0%7Cada", "staff/auth0%7Cada"] {
        set(&mut enclave, name, name).await.unwrap();
    }
    rig.cut_off(enclave).await;
    rig.push(people::push(&Image::new("acme", 2), 2, &[("staff", people(ISSUER, &["staff"]))])).await;
    for slip in ["guests", "guest/ada", "guests/"] {
        assert_eq!(owner.forget("acme", slip).await.unwrap_err().check.name(), "unknown");
    }
    assert_eq!(owner.forget("acme", "guests/auth0|ada").await.unwrap().secrets, ["calendar".into()].into());
    assert!(owner.forget("acme", "guests/auth0|ada").await.unwrap().secrets.is_empty());
    assert_eq!(value(&mut rig.admit(&image).await.0, "staff/auth0%7Cada").await, "staff/auth0%7Cada");
    let entry = &rig.logged("caller_forgotten").await[0];
    assert!(entry["owner"] == "alice" && entry["caller"] == "guests/auth0%7Cada", "{entry}");
}

#[tokio::test]
async fn a_value_is_sealed_outlasts_a_new_storage_key_and_a_restore_and_cannot_be_put_back() {
    let (folder, image, canary) = (tempfile::tempdir().unwrap(), Image::new("acme", 1), "the-canary-of-ada");
    let settings = |name, current, others: &str| {
        let keys = StorageKeys { current: storage_key(current), others: others.chars().map(storage_key).collect() };
        StoreSettings { location: Location::Sqlite(folder.path().join(name)), keys }
    };
    let start = async |store| Rig::try_with(|settings| settings.store = store).await;
    store::create(rig::store(Location::Sqlite(folder.path().join("first"))), true).unwrap();
    let rig = start(settings("first", '1', "")).await.unwrap();
    rig.push(push(&image, 1)).await;
    set(&mut rig.admit(&image).await.0, "staff/ada", canary).await.unwrap();
    rig.broker.stop().await.unwrap();
    let file = std::fs::read(folder.path().join("first")).unwrap();
    assert!(!file.windows(canary.len()).any(|bytes| bytes == canary.as_bytes()));

    start(settings("first", '2', "1")).await.unwrap().broker.stop().await.unwrap();
    let (mut backup, second) = (Vec::new(), folder.path().join("second"));
    store::backup(settings("first", '2', ""), true, &mut backup).unwrap();
    store::restore(settings("second", '2', ""), true, &backup[..]).unwrap();
    let rig = start(settings("second", '2', "")).await.unwrap();
    rig.client().await.resume("acme").await.unwrap();
    let (mut enclave, _) = rig.admit(&image).await;
    assert_eq!(value(&mut enclave, "staff/ada").await, canary);
    edit(&second, "CREATE TABLE earlier AS SELECT * FROM personal");
    unset(&mut enclave, "staff/ada").await;
    rig.broker.stop().await.unwrap();
    edit(&second, "UPDATE personal SET sealed = (SELECT sealed FROM earlier)");
    assert_eq!(start(settings("second", '2', "")).await.err().unwrap().check.name(), "store_altered");
}

#[tokio::test]
async fn many_people_who_ask_at_once_each_keep_their_own_value_and_add_nothing_to_a_lease() {
    const PEOPLE: u64 = 1000;
    const AT_ONCE: u64 = 250;
    let (rig, image) = (Rig::start().await, Image::new("acme", 1));
    rig.push(push(&image, 1)).await;
    let (mut enclave, before) = rig.admit(&image).await;
    for first in (0..PEOPLE).step_by(AT_ONCE as usize) {
        for id in first..first + AT_ONCE {
            let asked = Asked::Set { secret: "calendar".into(), value: Secret::new(format!("of-{id}").into()) };
            let request = Request { caller: format!("staff/{id}"), what: Wanted::Asked(asked) }.into();
            enclave.send(FromEnclave::Personal { id, request }).await;
        }
        for _ in 0..AT_ONCE {
            assert!(matches!(enclave.next().await, FromBroker::Personal { answer: Ok(_), .. }));
        }
    }
    for id in (0..PEOPLE).step_by(25) {
        assert_eq!(value(&mut enclave, &format!("staff/{id}")).await, format!("of-{id}"));
    }
    let size = |lease: Lease| wire::encode(&Lease { token: String::new(), ..lease }).len();
    assert_eq!(size(enclave.renew().await.unwrap()), size(before));
}
