//! The broker's requests, beside those that google-auth, Octokit and MSAL make of the same mock.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use strongroom_test_support::api::{Api, Seen, respond};
use strongroom_test_support::processes::member;
use strongroom_test_support::{Project, Ran, contains, mode, repository, tool, wait_until};

use crate::mock::{RSA_KEY, call, form, json_answer, opened, project, tool_with};

const SCOPES: &str = "scopes = ['https://scopes.test/a', 'https://scopes.test/b']";
const POOL: &str = "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/p/providers/s";
const LATER: &str = "2999-01-01T00:00:00Z";

fn vendor() -> Api {
    let hosts = [
        "127.0.0.1",
        "api.test",
        "api.github.com",
        "oauth2.googleapis.com",
        "sts.googleapis.com",
        "iamcredentials.googleapis.com",
        "login.microsoftonline.com",
        "sts.amazonaws.com",
    ];
    Api::with_routes(&hosts, |request| match request.path() {
        "/used" => respond(200, &[], request.header("authorization")),
        "/" => {
            let keys = "<AccessKeyId>ASIA0123456789ABCDEF</AccessKeyId><SecretAccessKey>secret/key+0123456789</SecretAccessKey>";
            let rest = format!("<SessionToken>session-0123456789</SessionToken><Expiration>{LATER}</Expiration>");
            respond(200, &[], format!("<Response><Result><Credentials>{keys}{rest}</Credentials></Result></Response>"))
        }
        path if path.ends_with("access_tokens") => {
            json_answer(201, json!({ "token": "ghs_0123456789", "expires_at": LATER }))
        }
        path if path.ends_with("AccessToken") => {
            json_answer(200, json!({ "accessToken": "account-0123456789", "expireTime": LATER }))
        }
        path if path.ends_with("configuration") => {
            let at = |path| format!("https://login.microsoftonline.com/tenant/{path}");
            let (token, authorize) = (at("oauth2/v2.0/token"), at("oauth2/v2.0/authorize"));
            json_answer(
                200,
                json!({ "issuer": at("v2.0"), "token_endpoint": token, "authorization_endpoint": authorize }),
            )
        }
        _ => {
            json_answer(200, json!({ "access_token": "access-0123456789", "token_type": "Bearer", "expires_in": 3600 }))
        }
    })
}

fn posts(vendor: &Api) -> Vec<Seen> {
    vendor.seen("").into_iter().filter(|seen| seen.method == "POST").collect()
}

/// Mints `secret`, in which `@` stands for the mock's `ca` and `dial`. Gives the broker's requests.
fn ours(vendor: &Api, secret: &str, token: &str) -> (Project, Vec<Seen>) {
    let secret = secret.replace(" @ ", &format!(" ca = 'ca.pem', dial = '{}' ", vendor.address));
    let project =
        project(&vendor.ca, &tool_with("t", &secret, vendor.address, "curl -sS https://api.test/used | tr a-z A-Z"));
    let account = json!({
        "type": "service_account", "client_email": "agent@p.test", "token_uri": "https://oauth2.googleapis.com/token",
        "private_key_id": "k1", "private_key": *RSA_KEY,
    });
    project.write("key.json", format!("{account:#}"));
    let stack = project.up(&mode());
    assert_eq!(call(&project, "t").output(), format!("BEARER {}", "*".repeat(token.len())));
    assert_eq!(vendor.seen("/used")[0].header("authorization"), format!("Bearer {token}"));
    if mode() == "process" {
        let memory = member(stack.pid(), " enclave ").memory();
        assert!(contains(&memory, token) && !contains(&memory, RSA_KEY.lines().nth(9).unwrap()));
    }
    assert!(!(project.run(&["audit", "export"]).ok() + &stack.stderr()).contains(token));
    project.run_json("revoke secret t").succeeded();
    wait_until("the revocation", || call(&project, "t").json()["check"] == "revoked");
    (project, posts(vendor))
}

fn python(project: &Project, vendor: &Api, case: &str) -> Option<Vec<Seen>> {
    let (before, mut python) = (posts(vendor).len(), project.program(tool("oauth-clients/bin/python")?, ""));
    python.arg(repository().join("tests/minting/fixtures/vendors.py")).args([case, &vendor.address.to_string()]);
    Ran::of(&mut python).succeeded();
    Some(posts(vendor).split_off(before))
}

/// Checks the signature with OpenSSL, and gives the header and the claims with their life in place of their times.
fn assertion(project: &Project, jwt: &str) -> [Value; 2] {
    use base64::Engine;
    let (signed, signature) = jwt.rsplit_once('.').unwrap();
    project.write("signed", signed);
    project.write("signature", base64::engine::general_purpose::URL_SAFE_NO_PAD.decode(signature).unwrap());
    Ran::of(&mut project.program("openssl", "dgst -sha256 -prverify key.pem -signature signature signed")).succeeded();
    let [header, mut claims] = opened(jwt);
    let [issued, expires] = ["iat", "exp"].map(|time| claims[time].take().as_u64().unwrap());
    assert!(issued <= std::time::UNIX_EPOCH.elapsed().unwrap().as_secs());
    claims["life"] = json!(expires - issued);
    [header, claims]
}

fn essence(request: &Seen) -> (&str, String, BTreeMap<String, String>) {
    (request.path(), request.header("content-type"), form(request))
}

#[test]
fn a_jwt_grant_is_google_auths() {
    let vendor = vendor();
    let account = "client_id = 'agent@p.test', subject = 'ada@p.test', key = 'file:key.json'";
    let secret = format!("oauth = {{ token_url = 'https://oauth2.googleapis.com/token', {account}, {SCOPES}, @ }}");
    let (project, ours) = ours(&vendor, &secret, "access-0123456789");
    let Some(theirs) = python(&project, &vendor, "service_account") else { return };
    let [ours, theirs] = [&ours[0], &theirs[0]].map(|request| {
        let (path, kind, mut form) = essence(request);
        (assertion(&project, &form.remove("assertion").unwrap()), path, kind, form, request.header("authorization"))
    });
    assert_eq!(ours, theirs);
}

#[test]
fn a_github_apps_request_is_octokits() {
    let (Some(node), Some(packages), vendor) = (tool("node/bin/node"), tool("oauth"), vendor()) else { return };
    let narrowed = "permissions = { issues = 'read' }, repositories = ['site']";
    // GitHub gives its keys as PKCS#1.
    let folder = project("", "");
    Ran::of(&mut folder.program("openssl", "rsa -traditional -in key.pem -out app.pem")).succeeded();
    let key = folder.path("app.pem").display().to_string();
    let secret = format!("github_app = {{ id = 7, installation = 9, key = 'file:{key}', {narrowed}, @ }}");
    let (project, _) = ours(&vendor, &secret, "ghs_0123456789");
    let mut octokit = project.program(node, "");
    octokit.arg(repository().join("tests/minting/fixtures/octokit.mjs")).arg(packages);
    Ran::of(octokit.arg(format!("https://{}", vendor.address)).env("NODE_EXTRA_CA_CERTS", "ca.pem")).succeeded();
    let [ours, theirs] = <[Seen; 2]>::try_from(posts(&vendor)).unwrap().map(|request| {
        let authorization = request.header("authorization");
        let (scheme, jwt) = authorization.split_once(' ').unwrap();
        let body: Value = serde_json::from_slice(&request.body).unwrap();
        (request.header("accept"), request.target, scheme.to_lowercase(), assertion(&project, jwt), body)
    });
    assert_eq!(ours, theirs);
}

/// Leaves the broker's JWT where a vendor's library reads it, and checks whom it is for.
fn hand_over(project: &Project, jwt: &str, audience: &str) {
    project.write("federated.jwt", jwt);
    let [header, claims] = opened(jwt);
    assert_eq!((&header["alg"], &claims["aud"]), (&json!("RS256"), &json!(audience)));
    assert_eq!(claims["iss"], "https://strongroom.invalid/emulated");
    assert_eq!(claims["sub"], format!("{}:test", mode()));
}

#[test]
fn the_exchange_with_google_is_google_auths() {
    let account = "service_account = { email = 'agent@p.test', @ },";
    for (case, more, token) in [("pool", "", "access-0123456789"), ("impersonation", account, "account-0123456789")] {
        let vendor = vendor();
        let secret = format!("federate = {{ with = 'google', audience = '{POOL}', {SCOPES}, {more} @ }}");
        let (project, ours) = ours(&vendor, &secret, token);
        hand_over(&project, &form(&ours[0])["subject_token"], POOL);
        let Some(theirs) = python(&project, &vendor, case) else { return };
        assert_eq!((ours.len(), essence(&ours[0])), (theirs.len(), essence(&theirs[0])));
        let [ours, theirs] = [ours, theirs].map(|requests| {
            let second = requests.into_iter().nth(1)?;
            let mut body: Value = serde_json::from_slice(&second.body).unwrap();
            body.as_object_mut().unwrap().retain(|_, value| !value.is_null());
            Some((second.header("authorization"), second.target, body))
        });
        assert_eq!(ours, theirs);
    }
}

#[test]
fn the_exchange_with_entra_is_msals() {
    let vendor = vendor();
    let secret =
        "federate = { with = 'entra', tenant = 'tenant', client_id = 'app', scopes = ['api://crm/.default'], @ }";
    let (project, ours) = ours(&vendor, secret, "access-0123456789");
    hand_over(&project, &form(&ours[0])["client_assertion"], "api://AzureADTokenExchange");
    let Some(theirs) = python(&project, &vendor, "entra") else { return };
    let mut theirs = essence(&theirs[0]);
    // It asks for the account's ids, which only its own cache uses.
    theirs.2.remove("client_info");
    assert_eq!(essence(&ours[0]), theirs);
}

#[test]
fn aws_keys_are_leased_as_three_parts() {
    let vendor = vendor();
    let secret = format!(
        "federate = {{ with = 'aws', role = 'arn:aws:iam::1:role/a', ca = 'ca.pem', dial = '{}' }}",
        vendor.address
    );
    let project =
        project(&vendor.ca, &format!("[secrets.cloud]\n{secret}\n[workloads.job]\npolicy = {{}}\nsecrets = ['cloud']"));
    let keys = Ran::of(&mut project.line("exec --secret KEYS=cloud -- printenv KEYS")).ok();
    assert_eq!(keys, "ASIA0123456789ABCDEF\tsecret/key+0123456789\tsession-0123456789\n");
    let mut sent = form(&posts(&vendor)[0]);
    let [_, claims] = opened(&sent.remove("WebIdentityToken").unwrap());
    assert_eq!((&claims["aud"], &claims["sub"]), (&json!("sts.amazonaws.com"), &json!("process:test/job")));
    let expected = json!({
        "Action": "AssumeRoleWithWebIdentity", "Version": "2011-06-15", "RoleArn": "arn:aws:iam::1:role/a",
        "RoleSessionName": "process.test.job", "DurationSeconds": "3600",
    });
    assert_eq!(json!(sent), expected);
}
