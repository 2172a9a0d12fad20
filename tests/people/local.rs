//! The local caller's own secrets and volumes, which outlast the stacks of `call`, and what a manifest may say.

use serde_json::json;
use strongroom_test_support::{Project, mode};

use crate::lab::value_of;

fn project(manifest: &str) -> Project {
    let project = Project::new(manifest);
    let state = project.path("state");
    project.env("XDG_STATE_HOME", state)
}

fn tool(script: &str) -> String {
    let root = if mode() == "vm" { "root = { debian = ['dash', 'coreutils'] }" } else { "" };
    format!(
        "[tools.own]\ncommand = ['sh', '-c', '{script}']\nenv.TOKEN.reveal = 'own'\nmounts.'/data' = 'notes'\n{root}\n"
    )
}

fn blocks(project: &Project) -> usize {
    let inside = |folder| std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    inside(project.path(".strongroom/volumes")).flat_map(inside).flat_map(inside).count()
}

#[test]
fn a_value_and_a_volume_last_from_stack_to_stack_until_their_caller_is_forgotten() {
    let tool = tool("echo ${#TOKEN} >> /data/lengths; cat /data/lengths");
    let project = project(&format!(
        "[secrets.own]\nper_caller = true\n[volumes.notes]\nlifetime = 'lasting'\nsize = '1MiB'\n{tool}"
    ));
    let (give, call) = (
        |who| project.run_with_input(&["login", "own"], value_of(who).as_bytes()).ok(),
        || project.call("own", &json!({})),
    );
    call().failed(3, "caller_secret");
    give("a");
    assert_eq!(call().output(), "20\n");
    let stack = project.up(&mode());
    give("bc");
    assert_eq!(call().output(), "20\n21\n");
    project.run(&["login", "own", "--remove"]).ok();
    call().failed(3, "caller_secret");
    give("def");
    drop(stack);
    assert_eq!(call().output(), "20\n21\n22\n");

    assert!(blocks(&project) > 0);
    project.run(&["forget"]).ok();
    assert_eq!(blocks(&project), 0);
    call().failed(3, "caller_secret");
    give("a");
    assert_eq!(call().output(), "20\n");
}

#[test]
fn a_manifest_cannot_give_all_callers_one_value_or_one_folder() {
    let oauth = "token_url = 'https://login.test/token', client_id = 'app'";
    let cases = [
        ("from = 'env:HOME'".into(), "take this out"),
        (format!("oauth = {{ {oauth}, client_secret = 'env:HOME' }}"), "give an `authorize_url`"),
        (
            format!("oauth = {{ {oauth}, authorize_url = 'https://login.test/', refresh_token = 'env:HOME' }}"),
            "take `refresh_token` out",
        ),
        (
            "oauth = { resource = 'https://api.test/', client_id = 'app', client_secret = 'env:HOME' }".into(),
            "add `issuer`",
        ),
        (String::new(), "which all callers share"),
    ];
    for (secret, remedy) in cases {
        let tool = "[tools.own]\ncommand = ['true']\nenv.TOKEN.reveal = 'own'\nmounts.'/data' = 'notes'";
        let project =
            project(&format!("[secrets.own]\nper_caller = true\n{secret}\n[volumes.notes]\npath = 'notes'\n{tool}"));
        project.write("notes/file", "");
        let message = project.run_json("call own --mode process").failed(2, "manifest");
        assert!(message.contains(remedy), "{message}");
    }
}
