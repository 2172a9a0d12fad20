//! Volumes in a real MinIO.

use rustix::process::Signal;
use strongroom_test_support::{Daemon, Ran, program, wait_until};

use crate::lab::Lab;
use crate::rig::LAUNCHER;

const KEY_ID: &str = "AKIA7Q2M5XW9R4TZ8N3B";
const KEY: &str = "c9Jr2Vx/7Lq+Pz4Ke8Ty1Wn6Bd3Hs5Fg0Ma9Uo2i";

#[test]
fn another_host_takes_a_volume_over_from_s3_and_its_deletion_empties_the_bucket() {
    let Some(minio) = program("minio") else { return };
    let lab = Lab::new();
    let address = lab.at(19000);
    let mut names = rcgen::CertificateParams::new([lab.ip.to_string()]).unwrap();
    names.distinguished_name.push(rcgen::DnType::CommonName, "minio");
    let key = rcgen::KeyPair::generate().unwrap();
    lab.write("certs/public.crt", names.self_signed(&key).unwrap().pem());
    lab.write("certs/private.key", key.serialize_pem());
    let mut server = lab.program(minio, &format!("server data --certs-dir certs --address {address}"));
    server.envs([("MINIO_ROOT_USER", KEY_ID), ("MINIO_ROOT_PASSWORD", KEY), ("MINIO_UPDATE", "off")]);
    server.envs([("MINIO_BROWSER", "off"), ("MINIO_CI_CD", "on")]).env("HOME", lab.folder());
    let _server = Daemon::start(server);
    let s3 = |flags: &str, path: &str| {
        let signed = format!("--cacert certs/public.crt --aws-sigv4 aws:amz:us-east-1:s3 -u {KEY_ID}:{KEY}");
        Ran::of(&mut lab.program("curl", &format!("-sf --noproxy * {signed} {flags} https://{address}/{path}")))
    };
    wait_until("a bucket", || s3("-X PUT", "acme-volumes").code == Some(0));
    let objects = || s3("", "acme-volumes").ok().matches("<Key>in/here/acme/").count();

    let _broker = lab.serve();
    lab.build_and_push("");
    let launcher = |place: &str, key: &str| {
        let mut command = lab.launcher(LAUNCHER, place);
        command.envs([("AWS_ACCESS_KEY_ID", KEY_ID), ("AWS_SECRET_ACCESS_KEY", key), ("AWS_SESSION_TOKEN", "")]);
        command.envs([("AWS_CA_BUNDLE", "certs/public.crt"), ("AWS_REGION", "us-east-1")]);
        command.env("AWS_ENDPOINT_URL_S3", format!("https://{address}"));
        command
    };
    for (place, key, code, cause) in [
        ("s3://acme-volumes", "", 2, "AWS_SECRET_ACCESS_KEY"),
        ("s3://acme-volumes", "wrong", 4, "SignatureDoesNotMatch"),
        ("s3://missing", KEY, 4, "NoSuchBucket"),
    ] {
        let said = Ran::of(&mut launcher(place, key)).reported(code, "volume_storage");
        assert!(said.contains(cause) && !said.contains(KEY_ID), "{said}");
    }

    let first = Daemon::ready(launcher("s3://acme-volumes/in/here", KEY));
    lab.sh("head -c 3000000 /dev/urandom > large; sha256sum large > sum");
    first.end(Signal::KILL);
    let elsewhere = Daemon::ready(launcher("s3://acme-volumes/elsewhere", KEY));
    lab.attempt("agent", "true").failed(3, "volume_storage");
    drop(elsewhere);
    let (_second, before) = (Daemon::ready(launcher("s3://acme-volumes/in/here", KEY)), objects());
    lab.sh("sha256sum -c sum; rm large");
    wait_until("its blocks are removed", || objects() < before);
    lab.volumes("delete notes");
    wait_until("the bucket is empty", || objects() == 0);
}
