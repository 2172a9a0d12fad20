use strongroom_test_support::{Pending, Project};

#[test]
fn up_prints_one_line_for_a_waiting_request_with_the_command_that_answers_it() {
    let project = Project::new("[tools.wary]\ncommand = ['cat']\nask = true");
    let up = project.up("process");
    for (number, input) in [r#"{"pay":5}"#, r#"{"pay":6}"#].into_iter().enumerate() {
        let call = Pending::start(&mut project.command(&["call", "wary", "--input", input]));
        let line = up.nth_logged(number, "a request waits");
        assert!(line.contains("tool `wary`") && !line.contains("pay"), "{line}");
        let command = line.split('`').find_map(|part| part.strip_prefix("strongroom approve ")).unwrap();
        project.run(&["approve", command]).succeeded();
        assert_eq!(call.finish().ok(), input);
    }
    assert_eq!(up.stderr().matches("a request waits").count(), 2);
}
