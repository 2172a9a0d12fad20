//! The stacks that `call` and `up` start keep lasting volumes between runs.

use serde_json::json;
use strongroom_test_support::{Project, Ran, mode, wait_for};

use crate::lab::{input, tables, unpacked};

fn attempt(project: &Project, script: &str) -> Ran {
    project.run_with_input(
        &["call", "sh", "--json", "--mode", &mode(), "--input", "-"],
        input(script).to_string().as_bytes(),
    )
}

#[test]
fn a_project_keeps_its_volume_across_runs_and_builds_until_it_is_deleted() {
    let project = Project::awkward().with_manifest(&tables());
    let volumes = |line: &str| project.run_json(&format!("volumes {line}")).succeeded().json()["volumes"].take();
    assert_eq!(volumes("list"), json!([]));
    attempt(&project, "echo one >> log").output();
    project.replace("strongroom.toml", "time = '10m'", "time = '9m'");
    assert_eq!(attempt(&project, "echo two >> log; cat log").output(), "one\ntwo\n");
    volumes(&format!("export notes --mode {}", mode()));
    assert_eq!(unpacked(&project, "notes.tar", "log"), "one\ntwo\n");

    let up = project.up(&mode());
    attempt(&project, "echo three >> log").output();
    volumes("export notes later.tar");
    assert_eq!(unpacked(&project, "later.tar", "log"), "one\ntwo\nthree\n");
    assert!(Ran::of(&mut project.line("audit export")).ok().contains("volume_exported"));
    drop(up);

    let folder = project.path(".strongroom/volumes/test").join(volumes("list")[0]["id"].as_str().unwrap());
    assert!(folder.exists());
    volumes("delete notes");
    assert!(!folder.exists());
    assert_eq!(attempt(&project, "ls").output(), "");
}

#[test]
fn stacks_that_run_at_once_lose_no_answered_write() {
    let project = Project::new(&tables());
    let write = |name: &str| {
        let is_taken = |ran: &Ran| ran.json()["check"] == "volume_taken";
        wait_for("its turn", || Some(attempt(&project, &format!("touch {name}"))).filter(|ran| !is_taken(ran)))
            .output();
    };
    std::thread::scope(|scope| ["a", "b", "c"].into_iter().for_each(|name| drop(scope.spawn(move || write(name)))));
    assert_eq!(attempt(&project, "echo *").output(), "a b c\n");
}
