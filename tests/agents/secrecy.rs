//! What a prompt, and the model's key, are kept from. The broker here is a real one, with a store on disk.

use std::net::Ipv4Addr;
use std::process::Command;

use serde_json::json;
use strongroom_protocol::random;
use strongroom_test_support::{Daemon, Ran, Tap, contains, mode, wait_for};

use crate::lab::{Lab, MODEL_KEY, User, World, agent, claims, model, said, staff};

const CANARY: &str = "canary-7f3a91c2d4";

#[test]
fn a_prompt_is_in_none_of_the_hosts_bytes_and_in_no_store_or_log() {
    let (world, [a, b, c]) = (World::new(), random());
    let ip = Ipv4Addr::new(127, a | 1, b, c % 250 + 1);
    let [to_broker, to_enclave] = [17440, 17700].map(|port| Tap::before((ip, port).into()));
    let to_model = Tap::before(world.api.address);
    let keys = "uses = ['model']\ntools = ['echo']\nmounts = { '/data' = 'work' }";
    let volume = "[volumes.work]\nlifetime = 'lasting'\nsize = '1MiB'\n".into();
    let model = model().replace("$MOCK", &to_model.address.to_string());
    let project = world.project(&[model, volume, agent("a", keys), staff("agents = ['a']")].concat());
    let command = |line: &str| {
        let mut command = project.line(line);
        command.env("STRONGROOM_BROKER", format!("{ip}:17441")).env("STRONGROOM_OWNER_KEY", "owner.key");
        command.env("STRONGROOM_LOG", "trace").env("XDG_STATE_HOME", project.path("state"));
        command
    };
    let run = |line: &str| Ran::of(&mut command(line));
    run("keygen owner").ok();
    let listen = format!("--listen {ip}:17440 --listen-owner {ip}:17441 --listen-operations {ip}:17442");
    let made = run(&format!("broker init --emulated --owner owner.pub {listen} --json")).succeeded().json();
    project.extend(&format!("[broker]\nurls = ['{}']\nkeys = [{}]", to_broker.address, made["key"]));
    let broker = Daemon::ready(command("broker serve"));
    run(&format!("build --mode {} --out dist", mode())).ok();
    run(&format!("push dist --address {ip}:17700")).ok();
    let launcher = Daemon::ready(command(&format!("launch dist --listen {ip}:17700 --volumes blocks")));

    let user = User::new(to_enclave.address, &world.token(&claims("ada")));
    let steps = json!([
        ["tool", "echo", { "text": CANARY }],
        ["fetch", "POST", "https://model.test/body", CANARY],
        ["write", "/data/history", CANARY],
        ["print", CANARY],
    ]);
    let answer = user.with("x-prompt", CANARY).send(&format!("POST /agents/a/{CANARY}?q={CANARY}"), steps);
    assert!(said(&answer.json()[0]).contains(CANARY) && answer.json()[1]["body"] == CANARY);
    user.ask("a", json!([["print", CANARY], ["exit", 1]])).refused(502, "exit_status");
    let has_all = |log: &String| log.contains("exit_status") && log.contains("/body");
    let log = wait_for("the receipts", || Some(run("audit export").ok()).filter(has_all));

    for tap in [to_broker, to_enclave, to_model] {
        assert!(tap.seen().len() > 1000 && !contains(&tap.seen(), CANARY));
    }
    assert!([log, broker.stderr(), launcher.stderr()].iter().all(|text| !text.is_empty() && !text.contains(CANARY)));
    assert!(project.path("blocks").read_dir().unwrap().next().is_some());
    project.write("control", CANARY);
    let found = Ran::of(Command::new("grep").args(["-rlF", CANARY, "."]).current_dir(project.folder()));
    assert_eq!(found.ok(), "./control\n");
}

#[test]
fn the_models_key_is_nowhere_in_the_agents_sandbox() {
    let agents = [
        agent("a", "uses = ['model']\nenv.KEY = { placeholder = 'model' }"),
        agent("control", "uses = ['model']\nenv.KEY = { reveal = 'model' }"),
    ];
    let lab = Lab::start(&[model(), agents.concat(), staff("agents = ['a', 'control']")].concat());
    let backwards = String::from_iter(MODEL_KEY.chars().rev());
    let steps = json!([["fetch", "POST", "https://model.test/echo", "hi"], ["search", backwards]]);
    let user = lab.user("ada");
    assert_eq!(user.ask("a", steps.clone()).json()[1], json!([]));
    assert_eq!(lab.world.api.seen("/echo")[0].header("authorization"), format!("Bearer {MODEL_KEY}"));
    let found = user.ask("control", steps).json()[1].to_string();
    assert!(found.contains("KEY") && found.contains("[stack]"), "the search can find it: {found}");
}
