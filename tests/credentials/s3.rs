//! Signed requests, from boto3 to a real MinIO.

use std::net::{SocketAddr, TcpListener};

use strongroom_protocol::deployment::Http;
use strongroom_protocol::rules::{self, Denied, Request};
use strongroom_test_support::{Daemon, Project, Ran, program, tool, wait_until};

use crate::certificates::self_signed;
use crate::lab::{Lab, activity, shell};

const KEY_ID: &str = "AKIA7Q2M5XW9R4TZ8N3B";
const KEY: &str = "c9Jr2Vx/7Lq+Pz4Ke8Ty1Wn6Bd3Hs5Fg0Ma9Uo2i";
const STAND_INS: &str = "env = { PYTHONPATH = '/tool', AWS_ACCESS_KEY_ID = 'any', AWS_SECRET_ACCESS_KEY = 'any', \
                         AWS_DEFAULT_REGION = 'us-east-1', AWS_EC2_METADATA_DISABLED = 'true' }";

/// Serves `s3.test`, with a bucket as the first label or the first segment.
fn minio(folder: &Project, settings: &[(&str, &str)]) -> Option<(Daemon, SocketAddr)> {
    let minio = program("minio")?;
    self_signed(folder, "s3", "-subj /CN=minio -addext subjectAltName=DNS:s3.test,DNS:*.s3.test,IP:127.0.0.1");
    folder.write("certs/public.crt", folder.read("s3.pem"));
    folder.write("certs/private.key", folder.read("s3.key"));
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut command = folder.program(minio, &format!("server data --certs-dir certs --address {address}"));
    command.envs([("MINIO_ROOT_USER", KEY_ID), ("MINIO_ROOT_PASSWORD", KEY), ("MINIO_DOMAIN", "s3.test")]);
    command.envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off"), ("MINIO_CI_CD", "on")]);
    command.envs(settings.iter().copied()).env("HOME", folder.folder());
    let server = Daemon::start(command);
    let probe = format!("-sf --noproxy * --cacert s3.pem https://{address}/minio/health/cluster");
    wait_until("MinIO is ready", || Ran::of(&mut folder.program("curl", &probe)).code == Some(0));
    Some((server, address))
}

/// Adds the upstreams, and the tool `sh` with boto3 and the scripts of `s3.py`.
fn start(project: Project, address: SocketAddr, auth: &str) -> Option<Lab> {
    let packages = format!("{}/python3*/site-packages", tool("boto3/lib")?.display());
    let copy = format!(
        "mkdir tool && cd {packages} && cp -r boto3 botocore dateutil jmespath s3transfer urllib3 $OLDPWD/tool"
    );
    Ran::of(project.program("sh", "-c").arg(copy)).succeeded();
    let unneeded = "tool/botocore/data -mindepth 1 -maxdepth 1 -type d ! -name s3 ! -name sts -exec rm -r {} +";
    Ran::of(&mut project.program("find", unneeded)).succeeded();
    project.write("tool/s3.py", include_str!("s3.py"));
    for (name, host) in [("s3", "s3.test"), ("buckets", "*.s3.test")] {
        let table =
            format!("url = 'https://{host}'\ndial = '{address}'\nca = 's3.pem'\nauth = {auth}\nallow = ['* /**']");
        project.extend(&format!("[upstreams.{name}]\n{table}"));
    }
    project.extend(&shell("sh", &format!("uses = ['s3', 'buckets']\nfiles = 'tool'\n{STAND_INS}")));
    Some(Lab::start(project))
}

fn with_static_key(key: &str) -> Option<(Daemon, Lab)> {
    let project =
        Project::new("secrets = { id.from = 'env:ID', key.from = 'env:KEY' }").env("ID", KEY_ID).env("KEY", key);
    let (server, address) = minio(&project, &[])?;
    Some((server, start(project, address, "{ type = 'sigv4', key_id = 'id', secret = 'key' }")?))
}

#[test]
fn boto3_lists_uploads_in_parts_and_downloads_with_a_static_key() {
    let Some((_server, lab)) = with_static_key(KEY) else { return };
    let ran = lab.run("sh", "python3 /tool/s3.py round_trip").succeeded();
    let requests = activity(&ran).requests;
    let parts = requests.iter().filter(|request| request.method == "PUT" && request.path == "/large");
    assert!(parts.filter(|part| part.host == "files.s3.test" && part.status == Some(200)).count() >= 12);
    lab.sh("python3 /tool/s3.py other_forms");

    let refused = lab.run("sh", "python3 /tool/s3.py assume_role");
    assert_eq!(activity(&refused).denials[0].check, "credential_action");
    assert_eq!(
        lab.denials(
            "curl -s --aws-sigv4 aws:amz:us-east-1:s3 -u a:b -X PUT https://s3.test/minio/admin/v3/add-service-account"
        ),
        ["credential_action"]
    );
    let seen = lab.sandbox_and_logs("sh");
    assert!(!seen.contains(KEY) && !seen.contains(KEY_ID));
}

#[test]
fn boto3_does_the_same_with_a_federated_key() {
    let Some(python) = program("python3") else { return };
    let project = Project::new("");
    project.write("site/index.html", "");
    let site = Daemon::start(project.program(python, "-u -m http.server 0 --bind 127.0.0.1 --directory site"));
    let issuer = site.line_with("Serving").split(['(', ')']).nth(1).unwrap().trim_end_matches('/').to_owned();
    project.extend(&format!(
        "[broker]\nlocal_issuer = '{issuer}'\n[secrets.role]\nfederate = {{ audience = 'none yet' }}"
    ));
    project.run(&["broker", "discovery", "site/emulated", "--local"]).succeeded();
    let settings = [
        ("MINIO_IDENTITY_OPENID_CONFIG_URL", &format!("{issuer}/emulated/.well-known/openid-configuration")[..]),
        ("MINIO_IDENTITY_OPENID_CLIENT_ID", "sts.amazonaws.com"),
        ("MINIO_IDENTITY_OPENID_ROLE_POLICY", "readwrite"),
    ];
    let Some((server, address)) = minio(&project, &settings) else { return };
    let role =
        server.logged("arn:minio:iam").split_whitespace().find(|word| word.starts_with("arn:")).unwrap().to_owned();
    let federate = format!("with = 'aws', role = '{role}', url = 'https://s3.test', dial = '{address}', ca = 's3.pem'");
    project.replace("strongroom.toml", "audience = 'none yet'", &federate);
    let Some(lab) = start(project, address, "{ type = 'sigv4', secret = 'role' }") else { return };
    let ran = lab.run("sh", "python3 /tool/s3.py round_trip").succeeded();
    assert_eq!(Vec::from_iter(activity(&ran).secrets), ["role"]);
    lab.sh("python3 /tool/s3.py other_forms");
}

#[test]
fn the_server_refuses_a_wrong_key() {
    let Some((_server, lab)) = with_static_key(&KEY.replace('9', "8")) else { return };
    assert!(lab.run("sh", "python3 /tool/s3.py round_trip").stderr.contains("SignatureDoesNotMatch"));
}

#[test]
fn every_action_that_botocore_says_returns_keys_is_refused_under_a_wide_rule() {
    let Some(python) = tool("boto3/bin/python") else { return };
    let project = Project::empty();
    project.write("s3.py", include_str!("s3.py"));
    let listed = Ran::of(&mut project.program(python, "s3.py actions_that_return_keys")).ok();
    let auth = serde_json::json!({ "secret": "aws", "scheme": { "sigv4": { "key_id": null } } });
    let http: Http =
        serde_json::from_value(serde_json::json!({ "auth": auth, "allow": ["* /**"], "ask": [] })).unwrap();
    assert!(listed.lines().count() > 30, "{listed}");
    for line in listed.lines() {
        let [service, method, target] = Vec::from_iter(line.split(' '))[..] else { panic!("{line}") };
        let request =
            Request { host: "aws.test", aws_service: Some(service), method, target, headers: &[], body: Some(b"") };
        assert!(matches!(rules::decide("aws", &http, request), Err(Denied::CredentialAction(_))), "{line}");
    }
}
