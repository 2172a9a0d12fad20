//! The checks on the source's own shape.

use std::collections::BTreeSet;

use strongroom_test_support::{Project, Ran, repository};

#[test]
fn an_import_cycle_is_refused_only_across_folders() {
    let check = |second: &str, path: &str| {
        let project = Project::empty();
        Ran::of(&mut project.program("git", "init --quiet")).succeeded();
        project.write("src/lib.rs", "mod first;\nmod second;\n");
        project.write("src/first.rs", "use crate::second::Second;\n");
        project.write(path, second);
        let script = repository().join("scripts/check-imports.py");
        Ran::of(project.program("python3", "").arg(script).arg(project.folder()))
    };
    check("use crate::first::First;\n", "src/second.rs").succeeded();
    check("", "src/second/mod.rs").succeeded();
    let refused = check("use crate::first::First;\n", "src/second/mod.rs");
    assert!(refused.code == Some(1) && refused.stdout.contains("first.rs -> second/mod.rs -> first.rs"), "{refused:?}");
}

#[test]
fn the_process_that_holds_secrets_links_as_few_crates_as_the_manual_says() {
    let line = "tree --locked --package strongroom-guest --features tpm --edges normal,no-proc-macro --prefix none";
    let mut cargo = std::process::Command::new(env!("CARGO"));
    let tree = Ran::of(cargo.args(line.split(' ')).current_dir(repository())).succeeded();
    let crates = BTreeSet::from_iter(tree.stdout.lines().map(|line| Vec::from_iter(line.split(' ').take(2))));
    let manual = std::fs::read_to_string(repository().join("docs/architecture.md")).unwrap();
    assert!(crates.len() <= 158 && manual.contains(&format!("links {} crates", crates.len())), "{}", crates.len());
    for left_out in ["jsonschema", "url", "smoltcp", "roxmltree", "strongroom-attestation", "strongroom-emulator"] {
        assert!(crates.iter().all(|linked| linked[0] != left_out), "{left_out}");
    }
}
