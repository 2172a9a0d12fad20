//! After the machine has slept, the stack and a bridge mend themselves.

use serde_json::json;
use strongroom_test_support::agent::Agent;
use strongroom_test_support::{Daemon, Ran, installed, wait_until};

use crate::rig::{LAUNCHER, Site};

/// Puts forward the clocks that count a sleep, by an hour for each byte of the file `slept`.
const CLOCKS: &str = r#"
#define _GNU_SOURCE
#include <dlfcn.h>
#include <sys/stat.h>
#include <time.h>
int clock_gettime(clockid_t id, struct timespec *time) {
    int (*real)(clockid_t, struct timespec *) = dlsym(RTLD_NEXT, "clock_gettime");
    int result = real(id, time);
    struct stat file;
    if ((id == CLOCK_REALTIME || id == CLOCK_BOOTTIME) && stat(SLEPT, &file) == 0) time->tv_sec += 3600 * file.st_size;
    return result;
}
"#;

#[test]
fn a_bridge_works_again_after_each_sleep() {
    if !installed("cc") {
        return;
    }
    let site = Site::new();
    site.write("clocks.c", format!("#define SLEPT {:?}\n{CLOCKS}", site.path("slept")));
    Ran::of(&mut site.program("cc", "-shared -fPIC -o clocks.so clocks.c")).succeeded();
    let sleepy = |line: &str| {
        let mut command = site.command(line);
        command.env("LD_PRELOAD", site.path("clocks.so"));
        command
    };
    let _broker = Daemon::ready(sleepy("broker serve"));
    site.build_and_push();
    let _launcher = Daemon::ready(sleepy(&format!("launch dist --listen {}", site.at(LAUNCHER))));
    let mut agent = Agent::start(sleepy("mcp --connect acme.connection.json --key agent.key"));
    agent.text("fetch", json!({}));
    for hours in 1..=2 {
        site.write("slept", "z".repeat(hours));
        // Left to its timers, the enclave would renew only after this has given up.
        wait_until("a call that works", || agent.call("hello", json!({}))["isError"] != true);
        assert_eq!(agent.text("fetch", json!({})), "three items");
    }
}
