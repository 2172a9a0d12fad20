use std::path::Path;

use strongroom_image::Manifest;
use strongroom_protocol::Failure;
use strongroom_protocol::deployment::EnvValue;

/// What a tool finds in its one variable. The secret is read from `source`, and sent to `host`.
fn given(source: &str, host: &str, variable: &str) -> Result<String, Failure> {
    let text = format!(
        "version = 1\nname = 'a'\nsecrets.s.from = '{source}'\nsecrets.other.from = 'env:OTHER'\n\
         upstreams.u = {{ url = 'https://{host}', auth = {{ type = 'bearer', secret = 's' }} }}\n\
         [tools.t]\ncommand = ['x']\nenv.{variable}"
    );
    let manifest = Manifest::parse(Path::new("strongroom.toml"), text.as_bytes())?;
    Ok(match manifest.programs["t"].env.values().next().unwrap() {
        EnvValue::Text(text) => text.clone(),
        other => format!("{other:?}"),
    })
}

fn stated(shape: &str) -> Result<String, Failure> {
    given("env:A", "slack.com", &format!("X = {{ placeholder = 's', shape = '{shape}' }}"))
}

#[test]
fn a_known_service_gives_the_shape_by_its_host_or_else_by_a_variable() {
    for (source, host, variable, expected) in [
        ("env:A", "slack.com", "X", "xoxb-strongroom-placeholder-s"),
        ("env:A", "slack.com", "SLACK_USER_TOKEN", "xoxp-strongroom-placeholder-s"),
        ("env:SLACK_USER_TOKEN", "slack.com", "X", "xoxp-strongroom-placeholder-s"),
        ("env:A", "git.test", "GITLAB_TOKEN", "glpat-strongroom-placeholder-s"),
        ("env:GITLAB_TOKEN", "git.test", "X", "glpat-strongroom-placeholder-s"),
        ("env:A", "api.groq.com", "OPENAI_API_KEY", "gsk_strongroom-placeholder-s"),
        ("file:a", "api-free.deepl.com", "DEEPL_AUTH_KEY", "strongroom-placeholder-s:fx"),
        ("file:a", "api.deepl.com", "DEEPL_AUTH_KEY", r#"Placeholder("s")"#),
        ("env:A", "slack.com.test", "X", r#"Placeholder("s")"#),
    ] {
        assert_eq!(given(source, host, &format!("{variable}.placeholder = 's'")).unwrap(), expected);
    }
    assert_eq!(given("env:A", "slack.com", "X.placeholder = 'other'").unwrap(), r#"Placeholder("other")"#);
}

#[test]
fn a_stated_shape_comes_before_the_services() {
    for (shape, expected) in [
        ("*", "strongroom-placeholder-s"),
        ("key-*-us1", "key-strongroom-placeholder-s-us1"),
        ("k_{25}", "k_strongroomplaceholderstro"),
        ("AC{10 hex}", "AC0facade00f"),
        (r#"{"token":"*"}"#, r#"{"token":"strongroom-placeholder-s"}"#),
    ] {
        assert_eq!(stated(shape).unwrap(), expected);
    }
}

#[test]
fn a_bad_shape_is_refused_without_quoting_it() {
    assert_eq!(stated(&format!("{}{{512}}", "a".repeat(251))).unwrap().len(), 763);
    for (shape, cause) in [
        ("canary", "mark where"),
        ("", "mark where"),
        ("canary{0}", "from 1 to 512"),
        ("canary{513}", "from 1 to 512"),
        ("canary{32hex}", "from 1 to 512"),
        ("canary{32", "from 1 to 512"),
        ("canary\t*", "one line"),
        (&format!("{}{{512}}", "a".repeat(252)), "256 bytes"),
    ] {
        let failure = stated(shape).unwrap_err();
        assert_eq!(failure.check.name(), "manifest");
        assert!(failure.message.contains(cause) && !failure.message.contains("canary"), "{failure}");
    }
    let revealed = given("env:A", "a.test", "X = { reveal = 's', shape = '*' }").unwrap_err();
    assert!(revealed.message.contains("belongs to `placeholder`"), "{revealed}");
}
