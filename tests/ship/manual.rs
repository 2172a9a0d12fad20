//! Runs the manual's commands, and follows its links.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use strongroom_test_support::{Project, Ran, binary, installed, repository, search_path};

pub(crate) fn path_with_command() -> OsString {
    let inherited = search_path();
    std::env::join_paths([binary().parent().unwrap().into()].into_iter().chain(std::env::split_paths(&inherited)))
        .unwrap()
}

fn page(name: &str) -> String {
    fs::read_to_string(repository().join(name)).unwrap()
}

fn run_commands_of(name: &str) -> Option<String> {
    run_commands_of_all(&[name])
}

/// Runs these pages' shell blocks as one script. Its namespaces give it the usual ports, and end what it leaves running.
fn run_commands_of_all(names: &[&str]) -> Option<String> {
    ["jq", "ip", "curl"].into_iter().all(installed).then_some(())?;
    let text = String::from_iter(names.iter().map(|name| page(name)));
    let blocks = text.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    // `scripts/test` runs the checkout's scripts.
    let script: String = blocks.filter(|block| !block.starts_with("scripts/")).collect();
    let user = if rustix::process::geteuid().is_root() { "" } else { "--map-current-user --keep-caps" };
    let project = Project::empty();
    let mut shell = project.program("unshare", &format!("{user} --net --pid --mount-proc --kill-child bash -exc"));
    Some(Ran::of(shell.arg(format!("ip link set lo up\n{script}")).env("PATH", path_with_command())).ok())
}

#[test]
fn the_readmes_commands_run() {
    assert!(run_commands_of("README.md").is_none_or(|output| output.contains("Hello, Ada!")));
}

#[test]
fn the_guide_to_gating_a_secret_runs() {
    assert!(run_commands_of("docs/guides/gate-a-secret.md").is_none_or(|output| output.contains("open-sesame")));
}

#[test]
fn the_guide_to_deploying_runs() {
    assert!(run_commands_of("docs/guides/deploy-an-agent.md").is_none_or(|output| output.contains("revocation")));
}

#[test]
fn the_guide_to_testing_runs() {
    assert!(run_commands_of("docs/guides/test-in-ci.md").is_none_or(|output| output.matches("true\n").count() > 12));
}

fn rehearse(runbook: &str) -> Option<String> {
    run_commands_of_all(&["docs/runbooks/README.md", &format!("docs/runbooks/{runbook}.md")])
}

#[test]
fn the_runbook_for_an_upgrade_runs() {
    assert!(rehearse("upgrade").is_none_or(|output| output.contains("changes in what is granted")));
}

#[test]
fn the_runbook_for_a_leaked_secret_runs() {
    assert!(rehearse("leaked-secret").is_none_or(|output| output.contains(r#""caller":"agent","tool":"report""#)));
}

#[test]
fn the_runbook_for_a_bulletin_runs() {
    assert!(rehearse("amd-bulletin").is_none_or(|output| output.matches("by check `tcb_floor`").count() >= 2));
}

#[test]
fn the_runbook_for_a_restore_runs() {
    assert!(rehearse("restore").is_none_or(|output| output.contains(r#""kind":"revocation""#)));
}

#[test]
fn the_reference_lists_every_command() {
    let (help, reference) = (Project::empty().run(&["--help"]).ok(), page("docs/commands.md"));
    let lines = help.split_once("Commands:\n").unwrap().1.lines().take_while(|line| !line.is_empty());
    let commands = Vec::from_iter(lines.filter_map(|line| line[2..].split(' ').next().filter(|name| !name.is_empty())));
    assert!(commands.len() > 20);
    for command in commands.into_iter().filter(|command| *command != "help") {
        assert!(reference.contains(&format!("`{command}`")), "{command}");
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let folders = ["", "docs", "docs/guides", "docs/runbooks", "examples"]
        .map(|folder| fs::read_dir(repository().join(folder)).unwrap());
    let pages = folders.into_iter().flatten().map(|entry| entry.unwrap().path());
    let anchor = |heading: &str| {
        let kept = heading.trim_start_matches('#').trim().chars().filter(|c| c.is_alphanumeric() || " -_".contains(*c));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    let mut broken = Vec::new();
    for from in pages.filter(|path| path.extension() == Some("md".as_ref())) {
        let text = fs::read_to_string(&from).unwrap();
        for link in text.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let to: PathBuf = if file.is_empty() { from.clone() } else { from.with_file_name(file) };
            let has_heading = |text: String| text.lines().any(|line| line.starts_with('#') && anchor(line) == heading);
            let leads = to.exists() && (heading.is_empty() || fs::read_to_string(&to).is_ok_and(has_heading));
            broken.extend((!leads && !link.starts_with("https:")).then(|| format!("{}: {link}", from.display())));
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
