use rustix::process::Signal;

use crate::rig::{CONFIG, Site};

#[test]
fn a_dry_run_foresees_a_refusal_and_one_edit_of_the_broker_ends_a_running_call() {
    let site = Site::new();
    // No renewal comes of itself.
    site.replace("strongroom.toml", "[broker]", "[broker]\nlease = '24h'");
    site.extend("[policy]\nwaive = ['tcb_floor']");
    let (broker, _launcher) = site.deploy();
    let enclave = site.status()["enclaves"][0].take();
    let claims = &enclave["evidence"]["claims"];
    let (product, microcode) = (&claims["product"], claims["reported_tcb"]["microcode"].as_u64().unwrap() + 1);
    let floor = format!(
        "\n[policy.tcb_floors]\ndated = 2027-01-01\n[[policy.tcb_floors.cpus]]\nproduct = {product}\nmicrocode = {microcode}\n"
    );

    let (manifest, connection) = (site.read("strongroom.toml"), site.read("acme.connection.json"));
    site.extend(&floor);
    let foreseen = site.run("push dist --dry-run --keep-secrets --pin").ok();
    assert!(foreseen.contains(&format!("{}, by check `tcb_floor`", enclave["id"].as_str().unwrap())), "{foreseen}");
    assert_eq!((site.status()["serial"].as_u64(), site.read("acme.connection.json")), (Some(1), connection));
    site.write("strongroom.toml", manifest);

    let call = site.hanging_call();
    site.append(CONFIG, &floor);
    broker.signal(Signal::HUP);
    assert_eq!(call.finish().code, Some(3));
    let shown = site.run("status").ok();
    assert!(
        shown.contains("by check `tcb_floor`") && shown.contains("[policy] in the broker's configuration"),
        "{shown}"
    );
}
