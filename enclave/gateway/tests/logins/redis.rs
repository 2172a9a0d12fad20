use proptest::prelude::*;

use crate::rig::redis::{holds_for_any_bytes, rig};
use crate::rig::{Rig, SECRET, has};

fn array(line: &str) -> String {
    let bulks = Vec::from_iter(line.split(' ').map(|word| format!("${}\r\n{word}\r\n", word.len())));
    format!("*{}\r\n{}", bulks.len(), bulks.concat())
}

/// What became of a command, which is the same as the first of a connection or a later one, and inline or not.
fn fate(line: &str) -> Vec<String> {
    let of = |request: String| {
        let (_, steps) = rig("+OK").exchange(request.as_bytes());
        let login = ["sent PING", "sent SELECT 2", &format!("sent AUTH app {SECRET}")];
        let matters =
            |step: &String| (step.starts_with("sent") || step.starts_with("denied")) && !login.contains(&&**step);
        Vec::from_iter(steps.into_iter().filter(matters))
    };
    let fate = of(array(line));
    assert_eq!(fate, of(format!("PING\r\n{}", array(line))), "{line:.40}");
    if line.len() < 1000 {
        assert_eq!(fate, of(format!("PING\r\n{line}\r\n")), "{line}");
    }
    fate
}

#[test]
fn a_login_is_permitted_and_logged_before_the_server_is_dialled() {
    let steps = |rig: Rig, request: &str| rig.exchange(request.as_bytes()).1;
    let login = ["logged CONNECT", "dialled", &format!("sent AUTH app {SECRET}"), "sent SELECT 2"];
    assert_eq!(steps(rig("+OK"), "AUTH app x\r\n"), login);
    assert_eq!(steps(rig("+OK"), "AUTH admin x\r\n"), ["denied user"]);
    assert_eq!(steps(rig("+OK"), "AUTH app 'x\r\n"), ["denied startup"]);
    assert_eq!(steps(Rig { broker_logs: false, ..rig("+OK") }, "AUTH app x\r\n"), ["denied record"]);
    assert_eq!(steps(Rig { serves_a_call: false, ..rig("+OK") }, "AUTH app x\r\n"), ["denied no_call"]);
    let untrusted = Rig { trusts_the_server: false, ..rig("+OK") };
    assert_eq!(steps(untrusted, "AUTH app x\r\n"), ["logged CONNECT", "dialled", "denied upstream_tls"]);
}

#[test]
fn a_server_that_quotes_part_of_the_password_is_not_quoted() {
    let quoting = format!("-ERR unknown command 'AUTH', with args beginning with: 'app' '{}'", &SECRET[..20]);
    let (answer, steps) = rig(&quoting).exchange(b"PING\r\n");
    assert_eq!(steps.last().unwrap(), "denied upstream_login");
    assert!(has(&answer, "unknown command") && !has(&answer, &SECRET[..8]));
}

#[test]
fn the_tools_own_login_never_reaches_the_server() {
    for line in ["AUTH x", "auth app x", "AUTH default x"] {
        assert_eq!(fate(line), [""; 0]);
    }
    assert_eq!(fate("HELLO 3 auth app x SETNAME auth AUTH default y"), ["sent HELLO 3 SETNAME auth"]);
}

#[test]
fn each_refused_command_has_a_neighbour_that_passes() {
    let long = format!("COPY {} b", "a".repeat(70_000));
    for (passes, refused, check) in [
        ("HELLO 3", "HELLO 3 AUTH admin x", "user"),
        ("HELLO 3 SETNAME a", "HELLO 3 AUTH\0 admin x", "database_command"),
        ("select 2", "select 3", "database"),
        ("select 2", "select 2 3", "database_command"),
        ("MOVE a 2", "MOVE a 3", "database"),
        ("COPY a b REPLACE db 2", "COPY a b REPLACE db 3", "database"),
        ("COPY a b DB 2", "COPY a b DB 2 DB 3", "database_command"),
        (&long.replace("COPY", "SET"), &long, "database_command"),
        ("FLUSHDB", "FLUSHALL", "database"),
        ("DBSIZE", "SWAPDB 2 3", "database"),
        ("acl whoami", "acl getuser app", "database_command"),
        ("CLUSTER INFO", "CLUSTER MEET a 1", "database_command"),
        ("GET requirepass", "cOnFiG GET requirepass", "database_command"),
    ] {
        assert_eq!(fate(passes), [format!("sent {passes}")]);
        assert_eq!(fate(refused), [format!("denied {check}")], "{refused:.40}");
    }
    for name in ["DEBUG", "MODULE", "SENTINEL", "MONITOR", "SLOWLOG", "COMMANDLOG", "MIGRATE", "RESET", "AUTH"] {
        assert_eq!(fate(name), ["denied database_command"], "{name}");
    }
    for name in ["SYNC", "PSYNC", "REPLCONF", "REPLICAOF", "SLAVEOF", "FAILOVER"] {
        assert_eq!(fate(name), ["denied replication"], "{name}");
    }
}

#[test]
fn replies_are_masked_and_a_malformed_command_gets_the_last_one() {
    let (answer, steps) = rig("+OK").exchange(b"GET a\r\n*1\r\n:1\r\nGET b\r\n");
    let mask = "*".repeat(SECRET.len());
    let expected = format!(
        "*3\r\n+{mask}\r\n$28\r\n{mask}\r\n-{mask}\r\n-ERR Strongroom refused this connection by rule \
         `database_command`: this is not a command in Redis's protocol: an argument is not a bulk string\r\n"
    );
    assert_eq!(String::from_utf8_lossy(&answer), expected);
    assert!(!steps.contains(&"sent GET b".into()), "{steps:?}");
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_commands_keep_the_promises(
        lines in prop::collection::vec(("(GET|auth|HELLO|select|Config|RESET)( (2|3|app|AUTH|\"|\r\nSYNC\r\n)){0,3}", any::<bool>()), 0..6),
        noise in "[*$12a\r\n]{0,12}",
    ) {
        let commands = lines.iter().map(|(line, is_inline)| if *is_inline { format!("{line}\r\n") } else { array(line) });
        holds_for_any_bytes(String::from_iter(commands.chain([noise])).as_bytes());
    }
}
