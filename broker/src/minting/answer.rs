//! Reading a token service's answer. No error quotes it, beyond a short code, as it may echo a credential.

use std::fmt;

use jiff::Timestamp;
use serde_json::Value;
use strongroom_protocol::Secret;

use super::https::Answer;

const MAX_TOKEN_BYTES: usize = 16 << 10;
const MAX_CODE_BYTES: usize = 64;
/// The parser recurses. An answer of STS has about 40.
const MAX_XML_TAGS: usize = 96;
/// What providers answer to a refresh token that is spent, expired or withdrawn: RFC 6749's, GitHub's and Slack's.
const DEAD_GRANT: [&str; 3] = ["invalid_grant", "bad_refresh_token", "invalid_refresh_token"];

pub(super) struct Issued {
    pub(super) value: Secret,
    /// Absent if the service does not say.
    pub(super) life_ms: Option<u64>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum NoToken {
    Refused { status: u16, code: Option<String> },
    Unusable(&'static str),
}

impl NoToken {
    pub(super) fn is_dead_grant(&self) -> bool {
        matches!(self, Self::Refused { status: 200..500, code: Some(code) } if DEAD_GRANT.contains(&code.as_str()))
    }
}

impl fmt::Display for NoToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused { status: status @ 300..400, .. } => {
                write!(f, "it redirects (HTTP {status}); name the final URL")
            }
            Self::Refused { status, code: Some(code) } => write!(f, "it answers HTTP {status}, `{code}`"),
            Self::Refused { status, code: None } => write!(f, "it answers HTTP {status}"),
            Self::Unusable(cause) => f.write_str(cause),
        }
    }
}

impl Answer {
    fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    fn refused(&self, code: Option<&str>) -> NoToken {
        let is_code = |code: &&str| {
            (1..=MAX_CODE_BYTES).contains(&code.len())
                && code.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_')
        };
        NoToken::Refused { status: self.status, code: code.filter(is_code).map(String::from) }
    }

    /// For an answer that lacks what was asked for.
    pub(super) fn refusal(&self) -> NoToken {
        self.refused(self.json()["error"].as_str())
    }

    fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// RFC 6749, section 5. Some providers refuse with status 200.
    pub(super) fn oauth(&self) -> Result<Issued, NoToken> {
        let json = self.json();
        if !self.is_success() || json["error"].is_string() {
            return Err(self.refused(json["error"].as_str()));
        }
        let seconds = match &json["expires_in"] {
            Value::Null => None,
            given => {
                let seconds = given.as_f64().or_else(|| given.as_str()?.parse().ok());
                Some(
                    seconds
                        .filter(|seconds| *seconds >= 1.0)
                        .ok_or(NoToken::Unusable("its `expires_in` is no time to come"))?,
                )
            }
        };
        let life_ms = seconds.map(|seconds| (seconds * 1000.0) as u64);
        Ok(Issued { value: token(json["access_token"].as_str())?, life_ms })
    }

    /// Read on its own, as the one before it is spent even if the rest of the answer is of no use.
    pub(super) fn refresh_token(&self) -> Option<Secret> {
        let json = self.json();
        let given = json["refresh_token"].as_str().filter(|token| (1..=MAX_TOKEN_BYTES).contains(&token.len()));
        given.filter(|_| self.is_success()).map(|token| Secret::new(token.into()))
    }

    /// A token and the time at which it expires, under these names, as GitHub and Google's IAM give them.
    pub(super) fn dated(&self, value: &str, expiry: &str, now_ms: u64) -> Result<Issued, NoToken> {
        let json = self.json();
        if !self.is_success() {
            return Err(self.refused(json["error"]["status"].as_str()));
        }
        Ok(Issued { value: token(json[value].as_str())?, life_ms: Some(until(json[expiry].as_str(), now_ms)?) })
    }

    /// The answer to `AssumeRoleWithWebIdentity`, as the three parts with tabs between them.
    pub(super) fn aws_keys(&self, now_ms: u64) -> Result<Issued, NoToken> {
        let text = str::from_utf8(&self.body).ok().filter(|text| text.matches('<').count() <= MAX_XML_TAGS);
        let document = text.and_then(|text| roxmltree::Document::parse(text).ok());
        let field = |parent: &str, name: &str| {
            let parent = document.as_ref()?.descendants().find(|node| node.tag_name().name() == parent)?;
            parent.children().find(|node| node.tag_name().name() == name)?.text().map(str::trim)
        };
        if !self.is_success() {
            return Err(self.refused(field("Error", "Code")));
        }
        let [id, key, session] =
            ["AccessKeyId", "SecretAccessKey", "SessionToken"].map(|name| token(field("Credentials", name)));
        let value = Secret::new([id?.expose(), key?.expose(), session?.expose()].join(&b'\t'));
        Ok(Issued { value, life_ms: Some(until(field("Credentials", "Expiration"), now_ms)?) })
    }
}

fn token(given: Option<&str>) -> Result<Secret, NoToken> {
    let text = given.filter(|text| !text.trim().is_empty()).ok_or(NoToken::Unusable("its answer has no token"))?;
    if text.len() > MAX_TOKEN_BYTES || !text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
        return Err(NoToken::Unusable("its token is over 16 KiB, or is not printable ASCII"));
    }
    Ok(Secret::new(text.into()))
}

fn until(time: Option<&str>, now_ms: u64) -> Result<u64, NoToken> {
    let time: Timestamp =
        time.and_then(|time| time.parse().ok()).ok_or(NoToken::Unusable("its answer has no expiry"))?;
    let left = u64::try_from(time.as_millisecond()).unwrap_or(0).saturating_sub(now_ms);
    if left < 1000 {
        Err(NoToken::Unusable("its token has expired already; check the broker's clock"))
    } else {
        Ok(left)
    }
}

/// For a fuzzer. Whatever a service answers, a token that is taken from it can stand in a header.
#[doc(hidden)]
pub fn exercise_answers(body: &[u8]) {
    for status in [200, 400] {
        let answer = Answer { status, body: body.to_vec().into() };
        assert!(answer.refresh_token().is_none() || status == 200);
        for read in [answer.oauth(), answer.dated("token", "expires_at", 0), answer.aws_keys(0)] {
            match read {
                Ok(Issued { value, life_ms }) => {
                    assert!(status == 200 && life_ms.is_none_or(|life| life >= 1000));
                    assert!(hyper::header::HeaderValue::from_bytes(value.expose()).is_ok());
                }
                Err(refusal) => assert!(refusal.to_string().len() < 128),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const OAUTH: &str = r#"{"access_token":"abc","expires_in":60,"refresh_token":"next","token":"t","expires_at":"1970-01-01T01:00:00Z"}"#;
    const STS: &str = "<R xmlns='https://sts.amazonaws.com/doc/2011-06-15/'><Credentials><SessionToken>\n s </SessionToken>\
        <SecretAccessKey>k</SecretAccessKey><Expiration>1970-01-01T01:00:00Z</Expiration><AccessKeyId>i</AccessKeyId></Credentials></R>";

    fn answer(status: u16, body: &str) -> Answer {
        Answer { status, body: body.as_bytes().to_vec().into() }
    }

    #[test]
    fn a_life_is_read_as_providers_write_it() {
        let life = |written: &str| answer(200, &OAUTH.replace("60", written)).oauth().map(|issued| issued.life_ms).ok();
        assert_eq!([life("60"), life("\"60\""), life("60.0")], [Some(Some(60_000)); 3]);
        assert_eq!(life("null"), Some(None));
        assert_eq!([life("0"), life("-5"), life("\"NaN\""), life("[]")], [None; 4]);
        assert!(answer(200, &OAUTH.replace("60", "0")).refresh_token().is_some());
    }

    #[test]
    fn a_blank_token_is_none() {
        let read = |token: &str| answer(200, &OAUTH.replace("abc", token)).oauth().err();
        assert_eq!([read("a c"), read(" ")], [None, Some(NoToken::Unusable("its answer has no token"))]);
    }

    #[test]
    fn only_a_short_code_of_a_refusal_is_kept() {
        let refusal = |status, code: &str| answer(status, &format!(r#"{{"error":"{code}"}}"#)).oauth().err().unwrap();
        assert!(refusal(400, "invalid_grant").is_dead_grant() && refusal(200, "bad_refresh_token").is_dead_grant());
        assert!(!refusal(401, "invalid_client").is_dead_grant() && !refusal(503, "invalid_grant").is_dead_grant());
        assert_eq!(refusal(400, "bad secret s3cret"), NoToken::Refused { status: 400, code: None });
    }

    #[test]
    fn aws_keys_are_three_parts_and_deep_xml_is_refused() {
        let issued = answer(200, STS).aws_keys(600_000).unwrap();
        assert_eq!((issued.value.expose(), issued.life_ms), (&b"i\tk\ts"[..], Some(3_000_000)));
        assert!(answer(200, STS).aws_keys(3_600_000).is_err());
        assert!(answer(200, &STS.replace(">k<", ">k&#9;k<")).aws_keys(0).is_err());
        for depth in [MAX_XML_TAGS, 100_000] {
            assert!(answer(200, &"<a>".repeat(depth)).aws_keys(0).is_err());
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(14), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_spoiled_answer_gives_a_sound_token_or_none(
            whole in prop::sample::select(vec![OAUTH, STS]),
            at in any::<prop::sample::Index>(),
            cut in 0..4usize,
            put in r#"([ -~]|\\n|\\u0000|&#10;|é){0,3}"#,
        ) {
            let (mut body, at) = (whole.as_bytes().to_vec(), at.index(whole.len()));
            body.splice(at..(at + cut).min(whole.len()), put.bytes());
            exercise_answers(&body);
        }
    }
}
