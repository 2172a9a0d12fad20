use serde_json::json;
use strongroom_test_support::api::Api;
use strongroom_test_support::mode;

use crate::lab::{Lab, root_in_guest};

#[test]
fn a_listing_in_the_order_of_a_set_is_the_same_at_a_call() {
    let root = root_in_guest(&["python3"]);
    let server = format!("command = ['python3', '/tool/main.py']\nfiles = 'tool'\nlimits.time = '10m'\n{root}");
    let tables =
        format!("[servers.plain]\n{server}\n[servers.own]\n{server}\nenv = {{ PYTHONHASHSEED = '7', LANG = 'C' }}");
    let lab = Lab::new(Api::start(&["api.test"]), &tables);
    lab.project.write("tool/main.py", include_str!("fixtures/unordered.py"));
    let _stack = lab.project.up(&mode());
    assert_eq!(lab.project.call("plain__env", &json!({})).output(), "0 C.UTF-8");
    assert_eq!(lab.project.call("own__env", &json!({})).output(), "7 C");
}
