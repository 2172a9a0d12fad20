//! What is wrong with a table is said before anything starts.

use crate::lab::{World, agent, staff};

#[test]
fn a_mistake_is_named_with_its_remedy() {
    let world = World::new();
    let outward = "[volumes.v]\nlabels = ['outward']\n";
    for (manifest, words) in [
        (agent("echo", ""), "has this name too"),
        (agent("a", "tools = ['ecko']"), "echo"),
        (agent("a", "tools = ['a']"), "`a`"),
        (agent("a", "agents = ['b']"), "agent"),
        (agent("a", "port = 80"), "1024"),
        (agent("a", "env.PORT = '1'"), "use `port`"),
        (agent("a", "health = 'healthz'"), "expected a path"),
        (agent("a", "lifetime = 'session'"), "caller, request"),
        (agent("a", "labels = ['secret']"), "private"),
        (agent("a", "mounts = { '/v' = 'v' }") + outward, "cannot be `outward`"),
        (agent("a", "") + &staff("tools = ['a']"), "list it under `agents`"),
        (staff("key = 'a.pub'"), "oidc"),
        (staff("").replace("https://login", "http://login"), "https://"),
        (staff("").replace("['eng']", "[]"), "admits nobody"),
    ] {
        let message = world.project(&manifest).run_json("build --mode process").failed(2, "manifest");
        assert!(message.contains(words), "{manifest}: {message}");
    }
}
