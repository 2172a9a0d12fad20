//! The front door's own paths and limits.

use std::io::Read;
use std::net::TcpStream;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use strongroom_protocol::front_door::Assertion;
use strongroom_protocol::{PublicKey, SigningKey};

use crate::lab::{Answer, Lab, User, agent, claims, now, said, staff, tool};

fn output(answer: Answer) -> String {
    String::from_utf8(STANDARD.decode(answer.json()["output"].as_str().unwrap()).unwrap()).unwrap()
}

#[test]
fn a_key_calls_with_an_assertion_for_this_enclave_alone() {
    let lab = Lab::start("");
    let introduction = User::new(lab.address, "").get("/.well-known/strongroom").json();
    let enclave: PublicKey = introduction["proof"]["binding"]["enclave_key"].as_str().unwrap().parse().unwrap();
    let key = SigningKey::from_file_bytes(lab.project.read(".strongroom/caller.key").as_bytes()).unwrap();
    let call = |token: &str| User::new(lab.address, token).send("POST /tools/echo", "{}");
    let (good, other) = (Assertion::sign(&key, enclave, now() + 300), SigningKey::generate());
    assert_eq!(output(call(&good)), "{}");

    call(&Assertion::sign(&key, other.public(), now() + 300)).refused(401, "bearer");
    call(&Assertion::sign(&key, enclave, now() - 5)).refused(401, "bearer_expired");
    call(&Assertion::sign(&key, enclave, now() + 3600)).refused(401, "bearer_expired");
    let of_stranger = Assertion::sign(&other, enclave, now() + 300);
    call(&of_stranger).refused(401, "caller");
    let forged = format!("{}.{}", good.rsplit_once('.').unwrap().0, of_stranger.rsplit_once('.').unwrap().1);
    call(&forged).refused(401, "bearer");
    call("").refused(401, "bearer");
}

#[test]
fn a_caller_learns_what_it_has_and_is_told_what_is_wrong_with_a_request() {
    let lab = Lab::start(&(agent("a", "") + &staff("agents = ['a']\ntools = ['*']")));
    let user = lab.user("ada");
    let own = user.get("/caller").json();
    assert_eq!([&own["name"], &own["agents"][0], &own["tools"][0]["name"]], ["staff/ada", "a", "echo"]);
    assert_eq!(own["tools"].as_array().unwrap().len(), 1);
    assert_eq!(user.get("/.well-known/strongroom").json()["issuers"]["staff"]["audience"], "strongroom");

    user.get("/nothing").refused(404, "not_found");
    user.get("/tools/echo").refused(405, "request_method");
    user.with("strongroom-conversation", "a b").get("/caller").refused(400, "request");
    user.with("strongroom-labels", "public").get("/caller").refused(400, "request");
    user.send("PUT /secrets/any", "x".repeat((64 << 10) + 1)).refused(413, "request_size");
    assert_eq!(user.send("POST /tools/echo", "{").json()["failure"]["check"], "input");
    assert_eq!(
        user.with("x-long", &"x".repeat(70_000)).request("GET /caller").send().map_or(431, |it| it.status().as_u16()),
        431
    );

    let bob = format!("Bearer {}", lab.world.token(&claims("bob")));
    user.get("/caller").json();
    user.with("authorization", &bob).get("/caller").refused(400, "request");
}

#[test]
fn idle_strangers_are_pushed_out_and_keep_nobody_from_calling() {
    let lab = Lab::start(&staff("tools = ['echo']"));
    let mut strangers = Vec::from_iter((0..300).map(|_| TcpStream::connect(lab.address).unwrap()));
    assert_eq!(output(lab.user("ada").send("POST /tools/echo", "{}")), "{}");
    assert!(!matches!(strangers[0].read(&mut [0]), Ok(1)));
}

#[test]
fn tools_are_an_mcp_server() {
    let tools = [tool("fail", "echo why >&2; exit 1", ""), tool("png", r"printf '\211PNG\377'", "")];
    let lab = Lab::start(&(tools.concat() + &staff("tools = ['*']")));
    let user = lab.user("ada");
    let rpc = |method: &str, params: Value| {
        user.send("POST /mcp", json!({ "jsonrpc": "2.0", "id": "x", "method": method, "params": params })).json()
    };
    assert_eq!(
        rpc("initialize", json!({ "protocolVersion": "2025-06-18" }))["result"]["protocolVersion"],
        "2025-06-18"
    );
    assert_eq!(rpc("server/discover", json!({}))["error"]["code"], -32601);
    assert_eq!(rpc("tools/call", json!({ "name": "none" }))["error"]["code"], -32602);
    assert_eq!(user.send("POST /mcp", json!({ "jsonrpc": "2.0", "method": "notifications/initialized" })).status, 202);
    assert_eq!(user.send("POST /mcp", "[]").status, 400);

    let failed = &rpc("tools/call", json!({ "name": "fail" }))["result"];
    assert!(
        failed["isError"] == true && said(failed).starts_with("error [exit_status]") && said(failed).ends_with("why")
    );
    let image = &rpc("tools/call", json!({ "name": "png" }))["result"];
    assert_eq!(image["content"][0]["mimeType"], "image/png");
    assert_eq!(image["_meta"]["strongroom/receipt"]["version"], 1);
}
