//! Clients that bring their own lists of roots.

use std::os::unix::fs::symlink;

use strongroom_test_support::api::{Api, respond};
use strongroom_test_support::{mode, present, program};

use crate::lab::{Lab, SHELL, in_guest, root_in_guest, script_input};

const ROOMY: &str = "uses = ['api']\nwarm = 0\nlimits = { time = '10m', memory = '1GiB', cpu = 2 }";

fn json_api() -> Api {
    Api::with_routes(&["api.test"], |_| respond(200, &[("content-type", "application/json")], "{}"))
}

#[test]
fn python_clients_from_pypi() {
    let packages = ["certifi==2026.10.19.post1", "httplib2==0.32.1", "stripe==17.2.0", "deepl==1.32.0"];
    let lab = Lab::new(json_api(), &format!("[tools.sh]\n{SHELL}\n{ROOMY}\nfiles = 'tool'\npackages = {packages:?}"));
    lab.project.write("tool/clients.py", include_str!("fixtures/clients.py"));
    let _stack = lab.project.up(&mode());
    lab.sh("sh", "python3 /tool/clients.py");
    ["/certifi", "/httplib2", "/stripe/", "/deepl/"].into_iter().for_each(|client| lab.reached(client));
}

#[test]
#[ignore = "downloads three large programs"]
fn deno_bun_and_the_aws_cli() {
    let npm = ["@deno/linux-x64-glibc@2.9.10", "@oven/bun-linux-x64-baseline@1.4.5"];
    let tables = format!(
        "[tools.js]\n{SHELL}\n{ROOMY}\nnpm_packages = {npm:?}\n\
         [tools.aws]\n{SHELL}\n{ROOMY}\npackages = ['awscli==1.46.3']\nenv.AWS_EC2_METADATA_DISABLED = 'true'"
    );
    let lab = Lab::new(json_api(), &tables);
    let _stack = lab.project.up(&mode());
    for (name, run) in [("deno", "eval"), ("bun", "-e")] {
        let program = format!("$(find /*packages -type f -name {name})");
        lab.sh("js", &format!("DENO_NO_UPDATE_CHECK=1 {program} {run} 'await fetch(\"https://api.test/{name}\")'"));
        lab.reached(&format!("/{name}"));
    }
    let options = "--no-sign-request --region eu-west-1 --endpoint-url https://api.test/aws";
    lab.sh("aws", &format!("python3 -m awscli {options} lambda list-functions"));
    lab.reached("/aws/");
}

#[test]
#[ignore = "copies a large program"]
fn a_program_in_go() {
    let Some(kubectl) = program("kubectl") else { return };
    let lab =
        Lab::new(json_api(), &format!("[tools.sh]\n{SHELL}\n{ROOMY}\nfiles = 'tool'\n{}", root_in_guest(&["dash"])));
    std::fs::create_dir(lab.project.path("tool")).unwrap();
    std::fs::copy(kubectl, lab.project.path("tool/kubectl")).unwrap();
    let _stack = lab.project.up(&mode());
    lab.sh("sh", "env -i /tool/kubectl --server https://api.test --token unused get --raw /go");
    lab.reached("/go");
}

#[test]
fn a_bundle_in_usr_is_covered_and_this_machines_stays_as_it_is() {
    let Some(bundle) = present("/usr/lib/python3/dist-packages/certifi/cacert.pem") else { return };
    let before = std::fs::read(&bundle).unwrap();
    let root = root_in_guest(&["curl", "python3-certifi"]);
    let lab = Lab::new(Api::start(&["api.test"]), &format!("[tools.sh]\n{SHELL}\n{ROOMY}\n{root}"));
    let _stack = lab.project.up(&mode());
    let script =
        format!("curl -sS --cacert {0} https://api.test/; echo 2>/dev/null >>{0} || echo ,sealed", bundle.display());
    assert_eq!(lab.sh("sh", &script), "ok,sealed\n");
    assert!(in_guest() || std::fs::read(bundle).unwrap() == before);
}

#[test]
fn only_lists_of_roots_are_changed_and_a_tools_own_variable_wins() {
    let root = root_in_guest(&["curl"]);
    let tables = format!("[tools.sh]\n{SHELL}\n{ROOMY}\n{root}\nfiles = 'tool'\nenv.CURL_CA_BUNDLE = '/tool/one.pem'");
    let lab = Lab::new(Api::start(&["api.test"]), &tables);
    let other = rcgen::generate_simple_self_signed(["other.test".into()]).unwrap().cert.pem();
    let lists = [
        ("_vendor/certifi/cacert.pem", other.clone()),
        ("gems/stripe/lib/data/ca-certificates.crt", other.trim_end().replace('\n', "\r\n")),
        ("vendor-roots.pem", other.repeat(10)),
    ];
    let others = [("one.pem", other.clone()), ("chain.crt", other.repeat(9)), ("notes.txt", other.repeat(10))];
    lists.iter().chain(&others).for_each(|(name, text)| lab.project.write(&format!("tool/{name}"), text));
    lab.project.write("tool/jre/lib/security/cacerts", "a store of its own");
    // Were a link followed, `one.pem` would become a list of roots.
    symlink("one.pem", lab.project.path("tool/cacert.pem")).unwrap();
    let _stack = lab.project.up(&mode());

    for (name, text) in lists {
        assert_eq!(lab.sh("sh", &format!("curl -sS --cacert /tool/{name} https://api.test/")), "ok");
        assert!(lab.sh("sh", &format!("cat /tool/{name}")).starts_with(&text), "{name} keeps its own roots");
    }
    for (name, text) in others {
        assert_eq!(lab.sh("sh", &format!("cat /tool/{name}")), text);
    }
    let sums = lab.sh("sh", "sha256sum /tool/jre/lib/security/cacerts /etc/ssl/certs/java/cacerts | cut -c-64 | uniq");
    assert_eq!(sums.lines().count(), 1, "a runtime's own store is the generated one");
    let distrusted = lab.project.call("sh", &script_input("curl -sS https://api.test/distrusted"));
    assert!(distrusted.failed(1, "exit_status").contains("status 60"));
}
