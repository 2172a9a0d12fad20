//! Client certificates, and servers with a self-signed certificate, against OpenSSL.

use strongroom_test_support::{Daemon, Project, Ran};

use crate::lab::{Lab, activity, shell};

/// Makes `NAME.pem` and `NAME.key` as most people would.
pub(crate) fn self_signed(project: &Project, name: &str, options: &str) {
    let line = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key -out {name}.pem {options}"
    );
    Ran::of(&mut project.program("openssl", &line)).succeeded();
}

/// It answers with a page about the connection, which names the client's certificate.
fn serve(project: &Project, name: &str, options: &str) -> (Daemon, String) {
    let line = format!("s_server -www -accept 127.0.0.1:0 -cert {name}.pem -key {name}.key {options}");
    let server = Daemon::start(project.program("openssl", &line));
    let address = server.line_with("ACCEPT").trim_start_matches("ACCEPT ").into();
    (server, address)
}

fn upstream(name: &str, address: &str, ca: &str, auth: &str) -> String {
    format!(
        "[upstreams.{name}]\nurl = 'https://{name}.test'\ndial = '{address}'\nca = '{ca}.pem'\nallow = ['GET /']\n{auth}\n"
    )
}

#[test]
fn a_self_signed_certificate_is_trusted_only_as_itself_under_its_name_and_in_its_time() {
    let project = Project::new("");
    self_signed(&project, "named", "-subj /CN=a -addext subjectAltName=DNS:named.test,DNS:twin.test");
    self_signed(&project, "twin", "-subj /CN=a -addext subjectAltName=DNS:named.test,DNS:twin.test");
    self_signed(&project, "bare", "-subj /CN=bare.test");
    let mut expired = rcgen::CertificateParams::new(["expired.test".to_owned()]).unwrap();
    (expired.is_ca, expired.not_after) =
        (rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained), rcgen::date_time_ymd(2020, 1, 1));
    let key = rcgen::KeyPair::generate().unwrap();
    project.write("expired.pem", expired.self_signed(&key).unwrap().pem());
    project.write("expired.key", key.serialize_pem());
    let [named, bare, expired] = ["named", "bare", "expired"].map(|name| serve(&project, name, ""));
    project.extend(
        &[
            upstream("named", &named.1, "named", ""),
            upstream("bare", &bare.1, "bare", ""),
            upstream("twin", &named.1, "twin", ""),
            upstream("misnamed", &named.1, "named", ""),
            upstream("expired", &expired.1, "expired", ""),
            shell("sh", "uses = ['named', 'bare', 'twin', 'misnamed', 'expired']"),
        ]
        .concat(),
    );
    let lab = Lab::start(project);
    lab.sh("curl -sSf https://named.test/ && curl -sSf https://bare.test/");
    for (host, words) in [("twin", "CaUsedAsEndEntity"), ("misnamed", "not valid for name"), ("expired", "expired")] {
        let denial = activity(&lab.run("sh", &format!("curl -s https://{host}.test/"))).denials.remove(0);
        assert!(denial.check == "upstream_tls" && denial.message.contains(words), "{denial:?}");
    }
}

#[test]
fn the_gateway_shows_a_client_certificate_whose_key_the_tool_never_has() {
    let secrets =
        "secrets = { key.from = 'file:client.key', chain.from = 'file:client.pem', other.from = 'file:other.key' }";
    let project = Project::new(secrets);
    self_signed(&project, "server", "-subj /CN=server");
    self_signed(&project, "client", "-subj /CN=the-agent");
    self_signed(&project, "other", "-subj /CN=other");
    project.write("public.pem", project.read("client.pem"));
    let (_server, address) = serve(&project, "server", "-Verify 1 -verify_return_error -CAfile client.pem");
    let auth = |certificate, key| {
        format!("auth = {{ type = 'certificate', certificate = '{certificate}', secret = '{key}' }}")
    };
    project.extend(
        &[
            upstream("file", &address, "server", &auth("public.pem", "key")),
            upstream("secret", &address, "server", &auth("chain", "key")),
            upstream("mismatched", &address, "server", &auth("public.pem", "other")),
            upstream("none", &address, "server", ""),
            shell("sh", "uses = ['file', 'secret', 'mismatched', 'none']"),
        ]
        .concat(),
    );
    let lab = Lab::start(project);
    for host in ["file", "secret"] {
        assert!(lab.sh(&format!("curl -sSf https://{host}.test/")).contains("CN=the-agent"));
    }
    assert!(lab.run("sh", "curl -sSf https://none.test/").code == Some(1));
    assert_eq!(lab.denials("curl -s https://mismatched.test/"), ["injection"]);
    let key = lab.project.read("client.key");
    assert!(!lab.sandbox_and_logs("sh").contains(key.lines().nth(1).unwrap()));
    lab.project.run(&["revoke", "secret", "key"]).succeeded();
    lab.run("sh", "curl -sSf https://file.test/").failed(3, "revoked");
}
