//! What the manifest refuses of a minted secret, and what a build keeps out.

use std::path::Path;

use strongroom_image::Manifest;
use strongroom_image::manifest::SecretSource;
use strongroom_protocol::{Check, Failure};

use crate::mock::{self, CLIENT_SECRET, project, tool_with};

const OAUTH: &str =
    "oauth = { token_url = 'https://a.test/t', client_id = 'i', client_secret = 'env:S', scopes = ['r'] }";
const APP: &str = "github_app = { id = 7, installation = 9, key = 'file:k', permissions = { issues = 'read' } }";
const AWS: &str = "federate = { with = 'aws', role = 'arn:aws:iam::1:role/a' }";
const ENTRA: &str = "federate = { with = 'entra', tenant = 't', client_id = 'i', scopes = ['s'] }";

fn read(secret: &str) -> Result<SecretSource, Failure> {
    let text = format!("version = 1\nname = 'test'\n[secrets.s]\n{secret}");
    Manifest::parse(Path::new("strongroom.toml"), text.as_bytes())
        .map(|mut manifest| manifest.secrets.remove("s").unwrap())
}

#[test]
fn each_kind_says_where_a_library_would_ask_for_it() {
    let token_url = |secret: &str| read(secret).unwrap().token_url().map(String::from);
    assert_eq!(token_url(OAUTH).unwrap(), "https://a.test/t");
    assert_eq!(token_url(APP).unwrap(), "https://api.github.com/app/installations/9/access_tokens");
    let own_server = APP.replace("id = 7", "id = 'Iv1.a', url = 'https://git.test/api/v3/'");
    assert_eq!(token_url(&own_server).unwrap(), "https://git.test/api/v3/app/installations/9/access_tokens");
    assert_eq!(token_url(AWS), None);
    assert_eq!([AWS, ENTRA, OAUTH].map(|secret| read(secret).unwrap().is_aws_keys()), [true, false, false]);
}

#[test]
fn one_wrong_key_is_refused_with_its_reason() {
    let cases = [
        (OAUTH, "https:", "http:", "https://"),
        (OAUTH, "//a.test", "//u:p@a.test", "no user"),
        (OAUTH, "'env:S'", "'hunter2'", "never stands in the manifest"),
        (OAUTH, "client_secret = 'env:S', ", "", "is missing"),
        (OAUTH, "['r']", "['r w']", "no space"),
        (OAUTH, "['r']", "[]", "for all that it allows"),
        (OAUTH, "scopes = ['r']", "params = { grant_type = 'password' }", "sets this field itself"),
        (OAUTH, "scopes = ['r']", "subject = 'ada'", "JWT grant"),
        (OAUTH, "scopes = ['r']", "client_auth = 'key'", "no use for this"),
        (OAUTH, "scopes = ['r']", "key = 'env:K', refresh_token = 'env:R'", "client_auth"),
        (OAUTH, "scopes = ['r']", "issuer = 'https://a.test'", "needs `authorize_url`"),
        (
            OAUTH,
            "scopes = ['r']",
            "authorize_url = 'https://a.test/a', redirect_url = 'http://b.test/'",
            "this machine",
        ),
        (OAUTH, "oauth", "from = 'env:A'\noauth", "cannot stand together"),
        (APP, "{ issues = 'read' }", "{}", "for all that the app has"),
        (APP, "'read'", "'all'", "level"),
        (APP, "key = 'file:k', ", "", "`key` is missing"),
        (AWS, "arn:aws:iam::1:role/a", "a", "ARN"),
        (AWS, "role =", "tenant = 't', role =", "tenant"),
        (AWS, "with = 'aws', role = 'arn:aws:iam::1:role/a'", "", "`audience` is missing"),
        (ENTRA, "'t'", "'../t'", "letters"),
        (ENTRA, "['s']", "[]", "at least one"),
    ];
    for (sound, from, to, reason) in cases {
        read(sound).unwrap();
        let failure = read(&sound.replace(from, to)).unwrap_err();
        assert!(failure.check == Check::Manifest && failure.message.contains(reason), "{to}: {failure}");
    }
}

#[test]
fn a_lasting_credential_stays_out_of_builds_and_an_unusable_key_is_refused_at_its_push() {
    let service = mock::service();
    let tool = tool_with("t", &mock::oauth(&service, "/token/60"), service.address, "true");
    let project = project(&service.ca, &format!("{tool}\nfiles = 'files'"));
    project.write("files/settings", "nothing");
    project.run_json("build --mode process").succeeded();
    assert!(project.read(".gitignore").contains("client-secret"));
    project.write("files/settings", CLIENT_SECRET);
    assert!(project.run_json("build --mode process").failed(2, "manifest").contains("holds the value of secret `t`"));

    project.write("files/settings", "nothing");
    project.replace("strongroom.toml", "client_secret =", "key =");
    assert!(project.run_json("call t").failed(2, "secret").contains("RSA private key"));
}
