//! The Helm chart, on a real API server.

use std::net::Ipv4Addr;

use serde_json::{Value, json};
use strongroom_test_support::postgres::Postgres;
use strongroom_test_support::{Daemon, Project, Ran, installed, repository, wait_until};

/// An API server with its store, and no nodes.
struct Cluster {
    project: Project,
    ip: Ipv4Addr,
    _daemons: [Daemon; 2],
}

impl Cluster {
    fn start() -> Option<Self> {
        ["helm", "etcd", "kube-apiserver", "kubectl", "openssl"].into_iter().all(installed).then_some(())?;
        let ([b, c], project) = (strongroom_protocol::random(), Project::empty());
        let ip = Ipv4Addr::new(127, b, c, 3);
        let (clients, peers) = (format!("http://{ip}:12379"), format!("http://{ip}:12380"));
        let etcd = format!(
            "--data-dir etcd --unsafe-no-fsync --listen-client-urls {clients} --advertise-client-urls {clients} \
             --listen-peer-urls {peers} --initial-advertise-peer-urls {peers} --initial-cluster default={peers}"
        );
        Ran::of(&mut project.program("openssl", "genrsa -out accounts.key 2048")).succeeded();
        project.write("tokens.csv", "sesame,admin,admin,system:masters\n");
        let server = format!(
            "--etcd-servers {clients} --bind-address {ip} --advertise-address {ip} --secure-port 16443 --cert-dir certificates \
             --endpoint-reconciler-type none --service-cluster-ip-range 10.96.0.0/24 --token-auth-file tokens.csv \
             --service-account-issuer test --service-account-key-file accounts.key \
             --service-account-signing-key-file accounts.key"
        );
        let daemons = [("kube-apiserver", server), ("etcd", etcd)];
        let _daemons = daemons.map(|(program, line)| Daemon::start(project.program(program, &line)));
        let cluster = Self { project, ip, _daemons };
        wait_until("the API server", || cluster.kubectl("create namespace tools").code == Some(0));
        Some(cluster)
    }

    fn kubectl(&self, line: &str) -> Ran {
        let server =
            format!("--server https://{}:16443 --insecure-skip-tls-verify --token sesame --cache-dir cache", self.ip);
        Ran::of(self.project.program("kubectl", &format!("{server} {line}")).env("KUBECONFIG", "/dev/null"))
    }

    fn render(&self, values: &Value) -> Ran {
        self.render_with(values, "")
    }

    fn render_with(&self, values: &Value, flags: &str) -> Ran {
        self.project.write("values.json", values.to_string());
        let mut helm =
            self.project.program("helm", &format!("template test --namespace tools --values values.json {flags}"));
        Ran::of(helm.arg(repository().join("deploy/helm")))
    }

    fn dry_run(&self, rendered: &str) -> Ran {
        self.project.write("rendered.yaml", rendered);
        self.kubectl("apply --dry-run=server --validate=strict --warnings-as-errors -f rendered.yaml -o json")
    }
}

#[test]
fn the_chart_passes_a_strict_dry_run_and_a_broker_starts_from_its_configuration() {
    let Some(cluster) = Cluster::start() else { return };
    let (project, ip) = (&cluster.project, cluster.ip);
    let access = "hostssl strongroom strongroom 127.0.0.0/8 scram-sha-256";
    let Some(postgres) = Postgres::start((ip, 15432).into(), &ip.to_string(), access) else { return };
    postgres.ask("CREATE ROLE strongroom LOGIN PASSWORD 'open sesame'");
    postgres.ask("CREATE DATABASE strongroom OWNER strongroom");
    let owner = project.run_json("keygen owner").succeeded().json()["key"].take();
    let ci = project.run_json("keygen ci").succeeded().json()["key"].take();
    let roles = json!({ "push": ["acme"], "audit": ["*"] });
    project.run_json("broker init --owner owner.pub").succeeded();

    let mut values = json!({ "broker": {
        "image": "registry.example/strongroom",
        "owners": { "alice": { "key": owner, "alsoOwns": ["shop"] }, "ci": { "key": ci, "roles": roles } },
        "leastPolicy": "[waivers]\nforbidden = ['debug']",
        "webhooks": { "oncall": { "url": "oncall.url", "keys": ["oncall.key"], "deployments": ["acme"] } },
        "keys": { "secret": "keys" },
        "postgres": {
            "host": ip,
            "port": 15432,
            "ca": std::fs::read_to_string(postgres.certificate()).unwrap(),
            "password": { "secret": "database" },
        },
        "keyService": { "offline": true },
        "listenAddress": ip,
        "ports": { "admission": 17440, "owner": 17441, "operations": 17442 },
    }});
    let brokers_alone = cluster.render(&values).ok();
    values["launchers"] = json!({
        "acme": { "image": "registry.example/acme:7", "callersFrom": [{ "podSelector": {} }] },
        "shop": { "image": "registry.example/launcher", "volume": { "persistentVolumeClaim": { "claimName": "shop" } } },
    });
    values["launchers"]["acme"]["lastingVolumes"] = json!({ "s3": "s3://acme/volumes", "secret": "s3" });
    values["launchers"]["shop"]["lastingVolumes"] = json!({ "claim": "lasting" });
    values["launchers"]["shop"]["surge"] = 0.into();
    values["launchers"]["shop"]["drainSeconds"] = 600.into();
    let rendered = cluster.render(&values).ok();
    let objects = cluster.dry_run(&rendered).succeeded().json()["items"].take();
    let of_kind =
        |kind: &str| Vec::from_iter(objects.as_array().unwrap().iter().filter(|object| object["kind"] == kind));
    let kinds = ["Deployment", "PodDisruptionBudget", "Job", "NetworkPolicy"];
    assert_eq!(kinds.map(|kind| of_kind(kind).len()), [3, 2, 1, 4]);
    let budgeted = |budget: &&Value| budget["spec"]["selector"]["matchExpressions"][0]["values"].clone();
    let budgeted = Value::from_iter(of_kind("PodDisruptionBudget").iter().map(budgeted));
    assert_eq!(budgeted, json!([["broker"], ["launcher-acme", "launcher-shop"]]));
    let [acme, shop] = [1, 2].map(|index| &of_kind("Deployment")[index]["spec"]["template"]["spec"]["containers"][0]);
    assert_eq!(
        (&acme["args"][7], &acme["envFrom"][0]["secretRef"]["name"]),
        (&json!("s3://acme/volumes"), &json!("s3"))
    );
    assert_eq!(shop["args"][7], shop["volumeMounts"][1]["mountPath"]);
    for (index, drain, surge) in [(1, 60, 1), (2, 600, 0)] {
        let spec = &of_kind("Deployment")[index]["spec"];
        assert_eq!(spec["strategy"]["rollingUpdate"], json!({ "maxSurge": surge, "maxUnavailable": 1 - surge }));
        assert_eq!(spec["template"]["spec"]["containers"][0]["args"][9], format!("{drain}s"));
        assert_eq!(spec["template"]["spec"]["terminationGracePeriodSeconds"], drain + 40);
    }
    assert!(!cluster.render_with(&values, "--is-upgrade").ok().contains("kind: Job"));
    assert!(
        cluster.dry_run(&rendered.replace("readOnlyRootFilesystem", "readonlyRoot")).stderr.contains("unknown field")
    );

    cluster.kubectl("label namespace tools pod-security.kubernetes.io/warn=restricted").succeeded();
    cluster.dry_run(&brokers_alone).succeeded();
    values["broker"]["replicaz"] = 3.into();
    assert!(cluster.render(&values).stderr.contains("replicaz"));

    // Lays the files out as the pod's projected volume does, and runs the pod's own arguments.
    let pod = &of_kind("Deployment")[0]["spec"]["template"]["spec"];
    let mount = &pod["containers"][0]["volumeMounts"][0]["mountPath"].as_str().unwrap()[1..];
    for (name, text) in of_kind("ConfigMap")[0]["data"].as_object().unwrap() {
        project.write(&format!("{mount}/{name}"), text.as_str().unwrap());
    }
    project.write("broker/password", "open sesame");
    project.write("broker/oncall.url", "https://hooks.invalid/never-called");
    project.write("broker/oncall.key", format!("whsec_{}", "c2ln".repeat(8)));
    let sources = pod["volumes"][0]["projected"]["sources"].as_array().unwrap();
    for item in sources.iter().filter_map(|source| source["secret"]["items"].as_array()).flatten() {
        let [key, path] = ["key", "path"].map(|field| item[field].as_str().unwrap());
        project.write(&format!("{mount}/{path}"), project.read(&format!("broker/{key}")));
    }
    let command_of = |pod: &Value| {
        let arguments = pod["containers"][0]["args"].as_array().unwrap().iter();
        project.command(&Vec::from_iter(arguments.map(|word| word.as_str().unwrap().trim_start_matches('/'))))
    };
    Ran::of(&mut command_of(pod)).reported(2, "store");
    let job = &of_kind("Job")[0]["spec"]["template"]["spec"];
    assert_eq!(job["volumes"][0], pod["volumes"][0]);
    Ran::of(&mut command_of(job)).succeeded();
    let _broker = Daemon::ready(command_of(pod));
    let probe = pod["containers"][0]["readinessProbe"]["httpGet"]["path"].as_str().unwrap();
    Ran::of(&mut project.program("curl", &format!("--fail --noproxy * {ip}:17442{probe}"))).succeeded();
    project.run_json(&format!("status --broker {ip}:17441 --key owner.key --broker-key broker/broker.pub")).succeeded();
}
