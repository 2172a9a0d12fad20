use serde_json::json;
use strongroom_test_support::Project;

#[test]
fn the_demo_tells_the_story_in_one_screen_and_needs_no_file() {
    let project = Project::empty();
    let story = project.run(&["demo"]).succeeded().stdout;
    for part in [
        "SNP report",
        "releases a secret",
        "placeholder",
        "denied by rule `host`",
        "by check `measurement`",
        "hello local: welcome",
        "`assistant` > `shell`",
    ] {
        assert!(story.contains(part), "{story}");
    }
    assert!(story.lines().count() <= 24, "{story}");
    assert_eq!(project.folder().read_dir().unwrap().count(), 0);
}

#[test]
fn init_and_call_work_in_an_empty_folder() {
    let project = Project::empty();
    project.run(&["init"]).succeeded();
    let plain = project.run(&["call", "hello"]).succeeded();
    assert!(plain.stderr.contains("emulated"));
    let whole = project.call("hello", &json!({}));
    assert_eq!(
        (whole.json()["mode"].as_str(), whole.json()["receipt"]["version"].as_u64()),
        (Some("process"), Some(1))
    );
    assert_eq!(whole.output(), plain.stdout);
    project.run(&["doctor"]).succeeded();
}

#[test]
fn a_misspelt_key_is_an_error_with_its_place_and_the_nearest_key() {
    let project = Project::new("[tools.t]\ncommand = ['true']\nenv.TOKEN = { placeholdr = 'token' }");
    let message = project.call("t", &json!({})).failed(2, "manifest");
    assert!(
        ["strongroom.toml:5", "`placeholdr`", "`placeholder`"].iter().all(|part| message.contains(part)),
        "{message}"
    );
}

#[test]
fn a_slip_on_the_command_line_is_named() {
    let project = Project::new("tools.hello.command = ['no-such-program']");
    assert!(project.call("helo", &json!({})).failed(2, "tool").contains("`hello`"));
    project.run(&["call", "hello", "--json", "--input", "{name}"]).failed(2, "input");
    project
        .run_with_input(&["call", "hello", "--json", "--input", "-"], &vec![b' '; (16 << 20) + 1])
        .failed(2, "input");
    project.run(&["call", "hello", "--json", "--fault", "none"]).failed(2, "usage");
    project.call("hello", &json!({})).failed(1, "command");
}

#[test]
fn every_commands_help_has_an_example() {
    let project = Project::empty();
    let help = project.run(&["--help"]).succeeded().stdout;
    let listed = help.split_once("Commands:\n").unwrap().1.lines().take_while(|line| !line.is_empty());
    let commands = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    for command in commands.filter(|command| !["", "help"].contains(command)) {
        assert!(project.run(&[command, "--help"]).succeeded().stdout.contains("Example"), "{command}");
    }
}
