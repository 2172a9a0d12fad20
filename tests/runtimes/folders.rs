//! The folders that a template gains, for `workdir` as for a volume's mount point.

use std::os::unix::fs::symlink;
use std::path::Path;

use strongroom_test_support::api::Api;
use strongroom_test_support::mode;

use crate::lab::{Lab, SHELL, root_in_guest};

#[test]
fn a_folder_is_made_for_one_program_and_nowhere_else() {
    let root = root_in_guest(&["dash"]);
    let cases = [
        ("new", "/home/user/notes", "/home/user/notes"),
        ("in_usr", "/usr/strongroom-made/here", "/usr/strongroom-made/here"),
        ("in_files", "/tool/data/made", "/tool/data/made"),
        ("existing", "/tool/data", "/tool/data"),
        ("linked", "/tool/out/made", "/var/strongroom-made/made"),
        ("scratch", "/tmp/work/here", "/tmp/work/here"),
    ];
    let tool = |(name, workdir, _)| {
        format!("[tools.{name}]\n{SHELL}\n{root}\nfiles = 'tool'\nwarm = 0\nworkdir = '{workdir}'\n")
    };
    let lab = Lab::new(Api::start(&["api.test"]), &cases.map(tool).concat());
    lab.project.write("tool/data/small", "small");
    lab.project.write("tool/data/large", "large".repeat(100_000));
    symlink("../../../var/strongroom-made", lab.project.path("tool/out")).unwrap();
    let _stack = lab.project.up(&mode());

    for (name, _, resolved) in cases {
        let script = "pwd -P; cat /tool/data/* 2>/dev/null | wc -c; touch new ../new /tool/data/large 2>&1 | wc -l";
        let refused = if name == "scratch" { 1 } else { 3 };
        assert_eq!(lab.sh(name, script), format!("{resolved}\n500005\n{refused}\n"));
    }
    assert_eq!(lab.sh("existing", "ls; ls -d /*/strongroom-made 2>/dev/null; true"), "large\nsmall\n");
    assert!(!Path::new("/usr/strongroom-made").exists() && !Path::new("/var/strongroom-made").exists());
}
