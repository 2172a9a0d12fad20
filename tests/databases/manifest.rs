//! What the manifest takes for a database, and what `explain` says of it.

use serde_json::json;
use strongroom_test_support::Project;

use crate::answers::Answer;

const MANIFEST: &str = r#"
secrets.key.from = "env:KEY"
[upstreams]
shop = { url = "mysql://agent@db.test/shop", auth = { type = "token", secret = "key" } }
cache = { url = "rediss://agent@cache.test/2", auth = { type = "password", secret = "key" } }
plain = { url = "rediss://plain.test" }
[tools.tool]
command = ["true"]
uses = ["shop", "cache", "plain"]
"#;

#[test]
fn explain_decides_as_the_gateway_does() {
    let project = Project::new(MANIFEST);
    let explain = |url| project.run_json(&format!("explain tool CONNECT {url}"));
    for (url, upstream, secret) in [
        ("mysql://agent@db.test/shop", "shop", Some("key")),
        ("mysql://agent@db.test:3306", "shop", Some("key")),
        ("rediss://agent@cache.test/2", "cache", Some("key")),
        ("redis://cache.test:6379", "cache", Some("key")),
        ("rediss://default@plain.test/0", "plain", None),
    ] {
        assert_eq!(
            explain(url).json(),
            json!({ "ok": true, "decision": "allow", "upstream": upstream, "secret": secret })
        );
    }
    for (url, check) in [
        ("mysql://other@db.test/shop", "user"),
        ("mysql://default@db.test/shop", "user"),
        ("mysql://db.test/shop", "user"),
        ("mysql://agent@db.test/books", "database"),
        ("mysql://agent@db.test:3307/shop", "port"),
        ("mysql://agent@other.test/shop", "host"),
        ("postgres://agent@db.test:3306/shop", "scheme"),
        ("rediss://other@cache.test/2", "user"),
        ("rediss://agent@cache.test/3", "database"),
    ] {
        explain(url).fails(check, "is denied");
    }
}

#[test]
fn each_mistake_names_its_remedy() {
    for (right, wrong, remedy) in [
        ("db.test/shop", "db.test", "mysql://USER@HOST/DATABASE"),
        ("mysql://agent@", "mysql://", "mysql://USER@HOST/DATABASE"),
        ("db.test/shop", "db.test/shop?ssl-mode=DISABLED", "TLS is always verified"),
        ("rediss://plain", "redis://plain", "write rediss://"),
        ("rediss://plain", "rediss://:secret@plain", "a password belongs in [secrets]"),
        ("cache.test/2", "cache.test/two", "rediss://USER@HOST/NUMBER"),
        ("type = \"password\"", "type = \"token\"", "password"),
        ("type = \"token\"", "type = \"tokn\"", "did you mean `token`?"),
    ] {
        let project = Project::new(MANIFEST);
        project.replace("strongroom.toml", right, wrong);
        project.run_json("explain tool CONNECT mysql://agent@db.test/shop").fails("manifest", remedy);
    }
}
