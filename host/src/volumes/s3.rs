//! Blocks as objects in S3. Credentials come from the environment alone, and no metadata service is asked.

use std::error::Error;
use std::io;
use std::path::Path;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::{Certificate, Client, RequestBuilder, StatusCode, redirect};
use rusty_s3::actions::ListObjectsV2;
use rusty_s3::{Bucket, Credentials, S3Action, UrlStyle};
use strongroom_local::files;
use strongroom_protocol::sealed::host::{MAX_LISTED, MAX_STORED_BYTES};
use strongroom_protocol::sealed::{BlockId, VolumeId};
use url::{Host, Url};

const SIGNATURE_TIME: Duration = Duration::from_mins(15);
const CONNECT_TIME: Duration = Duration::from_secs(5);
const ATTEMPT_TIME: Duration = Duration::from_secs(25);
/// Before each further attempt.
const PAUSES: [Duration; 3] = [Duration::from_millis(100), Duration::from_millis(500), Duration::from_secs(2)];
const REMOVALS_AT_ONCE: usize = 16;
const MAX_BUNDLE_BYTES: usize = 4 << 20;

pub(super) struct S3 {
    http: Client,
    bucket: Bucket,
    credentials: Credentials,
    /// Ends with a slash.
    prefix: String,
}

struct Answer {
    status: StatusCode,
    body: Vec<u8>,
}

impl Answer {
    /// The rest of an error's body may quote the request, and so a session's token.
    fn code(&self) -> String {
        let text = String::from_utf8_lossy(&self.body);
        let code = text.split_once("<Code>").map_or("", |(_, rest)| rest);
        code.chars().take_while(char::is_ascii_alphanumeric).take(64).collect()
    }

    fn success(self) -> io::Result<Vec<u8>> {
        match self.status.is_success() {
            true => Ok(self.body),
            false => Err(io::Error::other(format!("S3 answered {} {}", self.status.as_u16(), self.code()))),
        }
    }
}

/// The first of these that is set.
fn variable(names: &[&str]) -> Option<String> {
    names
        .iter()
        .filter_map(|name| std::env::var(name).ok())
        .map(|value| value.trim().to_owned())
        .find(|value| !value.is_empty())
}

impl S3 {
    pub(super) fn from_environment(bucket: &str, prefix: String) -> Result<Self, String> {
        let key = variable(&["AWS_ACCESS_KEY_ID"]).zip(variable(&["AWS_SECRET_ACCESS_KEY"]));
        let (id, secret) = key.ok_or("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")?;
        let credentials = match variable(&["AWS_SESSION_TOKEN"]) {
            Some(token) => Credentials::new_with_token(id, secret, token),
            None => Credentials::new(id, secret),
        };
        let region = variable(&["AWS_REGION", "AWS_DEFAULT_REGION"]).unwrap_or_else(|| "us-east-1".into());
        let (endpoint, style) = match variable(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]) {
            Some(given) => (format!("{}/", given.trim_end_matches('/')), UrlStyle::Path),
            // AWS's certificate stands for one label.
            None if bucket.contains('.') => (aws_endpoint(&region), UrlStyle::Path),
            None => (aws_endpoint(&region), UrlStyle::VirtualHost),
        };
        let unusable =
            |cause: &dyn Error| format!("check AWS_ENDPOINT_URL and AWS_REGION, as the address is wrong: {cause}");
        let endpoint = Url::parse(&endpoint).map_err(|error| unusable(&error))?;
        let http = client(&endpoint)?;
        let bucket = Bucket::new(endpoint, style, bucket.to_owned(), region).map_err(|error| unusable(&error))?;
        Ok(Self { http, bucket, credentials, prefix })
    }

    fn key(&self, volume: VolumeId, block: BlockId) -> String {
        format!("{}{volume}/{block}", self.prefix)
    }

    pub(super) async fn put(&self, volume: VolumeId, block: BlockId, bytes: Vec<u8>) -> io::Result<()> {
        let url = self.bucket.put_object(Some(&self.credentials), &self.key(volume, block)).sign(SIGNATURE_TIME);
        send(self.http.put(url).body(bytes)).await?.success().map(drop)
    }

    pub(super) async fn get(&self, volume: VolumeId, block: BlockId) -> io::Result<Option<Vec<u8>>> {
        let url = self.bucket.get_object(Some(&self.credentials), &self.key(volume, block)).sign(SIGNATURE_TIME);
        match send(self.http.get(url)).await? {
            answer if answer.status == StatusCode::NOT_FOUND && answer.code() == "NoSuchKey" => Ok(None),
            answer => answer.success().map(Some),
        }
    }

    pub(super) async fn list(&self, volume: VolumeId) -> io::Result<Vec<BlockId>> {
        let (prefix, mut blocks, mut next) = (format!("{}{volume}/", self.prefix), Vec::new(), None::<String>);
        // A page has up to a thousand keys.
        for _ in 0..MAX_LISTED / 1000 {
            let mut action = self.bucket.list_objects_v2(Some(&self.credentials));
            action.with_prefix(prefix.as_str());
            if let Some(token) = next {
                action.with_continuation_token(token);
            }
            let body = send(self.http.get(action.sign(SIGNATURE_TIME))).await?.success()?;
            let page = ListObjectsV2::parse_response(&String::from_utf8_lossy(&body));
            let page = page.map_err(|_| io::Error::other("the answer to a listing is not S3's"))?;
            // The keys come percent-encoded, and some servers encode the slashes too.
            let name = |key: &str| BlockId::parse(key.replace("%2F", "/").strip_prefix(&prefix)?);
            blocks.extend(page.contents.iter().filter_map(|object| name(&object.key)));
            next = page.next_continuation_token;
            if next.is_none() {
                break;
            }
        }
        Ok(blocks)
    }

    pub(super) async fn remove(&self, volume: VolumeId, blocks: Vec<BlockId>) -> io::Result<()> {
        stream::iter(blocks)
            .map(Ok)
            .try_for_each_concurrent(REMOVALS_AT_ONCE, |block| self.remove_one(volume, block))
            .await
    }

    async fn remove_one(&self, volume: VolumeId, block: BlockId) -> io::Result<()> {
        let url = self.bucket.delete_object(Some(&self.credentials), &self.key(volume, block)).sign(SIGNATURE_TIME);
        match send(self.http.delete(url)).await? {
            answer if answer.code() == "NoSuchKey" => Ok(()),
            answer => answer.success().map(drop),
        }
    }
}

fn aws_endpoint(region: &str) -> String {
    format!("https://s3.{region}.amazonaws.com{}/", if region.starts_with("cn-") { ".cn" } else { "" })
}

fn client(endpoint: &Url) -> Result<Client, String> {
    let mut http =
        Client::builder().redirect(redirect::Policy::none()).connect_timeout(CONNECT_TIME).timeout(ATTEMPT_TIME);
    if let Some(path) = variable(&["AWS_CA_BUNDLE"]) {
        let bundle = files::read(Path::new(&path), MAX_BUNDLE_BYTES).map_err(|failure| failure.message)?;
        let roots = Certificate::from_pem_bundle(files::without_bom(&bundle)).ok().filter(|roots| !roots.is_empty());
        http = http.tls_certs_only(roots.ok_or("AWS_CA_BUNDLE holds no certificate in PEM")?);
    } else if endpoint.scheme() == "http" {
        http = http.tls_certs_only([]);
    }
    let is_here = match endpoint.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    };
    let built = if is_here { http.no_proxy() } else { http }.build();
    built.map_err(|error| format!("{}; install the system's CA certificates, or set AWS_CA_BUNDLE", explain(error)))
}

/// Every request here can be repeated: a block's name is only ever given the same bytes.
async fn send(request: RequestBuilder) -> io::Result<Answer> {
    let mut pauses = PAUSES.into_iter();
    loop {
        let answer = attempt(request.try_clone().expect("the body is in memory")).await;
        let may_pass =
            |answer: &Answer| answer.status.is_server_error() || answer.status == StatusCode::TOO_MANY_REQUESTS;
        match pauses.next().filter(|_| answer.as_ref().map_or(true, may_pass)) {
            Some(pause) => tokio::time::sleep(pause).await,
            None => return answer.map_err(|error| io::Error::other(format!("cannot reach S3: {}", explain(error)))),
        }
    }
}

async fn attempt(request: RequestBuilder) -> reqwest::Result<Answer> {
    let (mut response, mut body) = (request.send().await?, Vec::new());
    while body.len() <= MAX_STORED_BYTES
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    body.truncate(MAX_STORED_BYTES + 1);
    Ok(Answer { status: response.status(), body })
}

/// Without the URL, which is signed.
fn explain(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn Error), |error| Error::source(*error));
    causes.last().map(ToString::to_string).unwrap_or_default()
}
