//! PostgreSQL upstreams, as psql and drivers meet them.

use std::io::{Read, Write};
use std::net::TcpListener;

use serde_json::json;
use strongroom_test_support::Project;

use crate::answers::{Answer, run_code};
use crate::database::{Database, PASSWORD};

const PSQL: &str = r#"
[tools.psql]
command = ["python3", "-c", "import json, os, sys; os.execvp('psql', ['psql', '-XAt', *json.load(sys.stdin)['words']])"]
uses = ["db"]
limits = { time = "2m" }
"#;
const PSYCOPG: &str = r#"
[tools.driver]
builtin = "python"
packages = ["psycopg[binary]"]
files = "modules"
uses = ["db"]
limits = { time = "2m", memory = "1GiB" }
"#;
const BARE: &str = r#"
[tools.bare]
builtin = "python"
files = "modules"
uses = ["db"]
limits = { time = "2m" }
"#;
const CONNECT: &str = "import psycopg\ndb = psycopg.connect('postgres://agent@db.test/postgres', autocommit=True)\n";
const TOKEN: &str = "tok-4f9a1c7e2b8d6035";
const SLEEPERS: &str = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";

fn with_modules(project: Project) -> Project {
    project.write("modules/bare.py", include_str!("fixtures/bare.py"));
    project.write("modules/search.py", include_str!("fixtures/search.py"));
    project
}

#[test]
fn psql_connects_without_a_password_as_the_granted_user_and_no_other() {
    let Some(database) = Database::start() else { return };
    let project = database.project(PSQL);
    let _stack = project.up("process");
    let psql = |settings: &str, sql: &str| {
        let target = format!("host=db.test user=agent dbname=postgres {settings}");
        project.call("psql", &json!({ "words": [target, "-c", sql] }))
    };
    let whoami = "SELECT user, ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
    assert_eq!(psql("sslmode=disable", whoami).output(), "agent|t\n");
    assert_eq!(psql("options=--work-mem=7MB", "SHOW work_mem").output(), "7MB\n");
    let verified = psql("sslmode=verify-full", whoami);
    let activity = verified.activity();
    assert_eq!(verified.output(), "agent|t\n");
    let request =
        |method| json!({ "upstream": "db", "method": method, "host": "db.test", "path": "/postgres", "status": null });
    assert_eq!(activity["requests"], json!([request("CONNECT"), request("QUERY")]));
    assert_eq!(activity["secrets"], json!(["password"]));

    for (settings, url, check) in [
        ("user=other", "other@db.test/postgres", "user"),
        ("dbname=template1", "agent@db.test/template1", "database"),
        ("replication=database", "agent@db.test/postgres?replication=database", "replication"),
    ] {
        let refused = psql(settings, "SELECT 1");
        refused.was_denied(check, "");
        assert_eq!(refused.activity()["requests"], json!([]));
        project.run_json(&format!("explain psql CONNECT postgres://{url}")).fails(check, "is denied");
    }
    psql("options=endpoint=other", "SELECT 1").was_denied("startup", "only settings");
    project.run_json("explain psql CONNECT postgres://agent@db.test:5433/postgres").fails("port", "5432");
    let allowed = project.run_json("explain psql CONNECT postgresql://agent@db.test/postgres");
    assert_eq!(allowed.json(), json!({ "ok": true, "decision": "allow", "upstream": "db", "secret": "password" }));
}

#[test]
fn psycopg_queries_copies_and_cancels_and_never_has_the_password() {
    let Some(database) = Database::start() else { return };
    let told = BARE.replace("bare", "told") + "env = { PGPASSWORD = { reveal = \"password\" } }";
    let token = "env.TOKEN = { reveal = 'token' }\n[secrets.token]\nfrom = 'env:TEST_TOKEN'";
    let project = with_modules(database.project(&format!("{PSYCOPG}{token}{told}"))).env("TEST_TOKEN", TOKEN);
    let _stack = project.up("process");
    assert!(project.read("strongroom.lock").contains("psycopg_binary-"));
    let run = |code: &str| run_code(&project, "driver", &format!("{CONNECT}{code}"));
    let copy = "with db.cursor().copy('COPY notes FROM STDIN') as copy:\n    for n in range(20000): copy.write_row([n])\n\
                print(db.execute('SELECT count(*), %s::text FROM notes', ['Привет']).fetchone())";
    assert_eq!(run(copy).output(), "(20000, 'Привет')\n");

    // The server holds another of the tool's secrets here, and the code counts what reaches it, as the output is scrubbed again.
    database.ask(&format!("TRUNCATE notes; INSERT INTO notes VALUES ('{TOKEN}')"));
    let read = "text = db.execute('SELECT repeat(text, 50000) FROM notes').fetchone()[0]\n\
                print(len(text), set(text))\n\
                try: db.execute('SELECT text::int FROM notes')\n\
                except psycopg.DataError as error: print(str(error).count('*'))\n";
    let shifted: Vec<u8> = PASSWORD.bytes().map(|byte| byte + 1).collect();
    let search = format!("import search\nprint(search.places_with(bytes({shifted:?})))");
    let length = TOKEN.len();
    assert_eq!(run(&format!("{read}{search}")).output(), format!("{} {{'*'}}\n{length}\n[]\n", length * 50000));
    assert_eq!(run_code(&project, "told", &search).output(), "['environ', 'memory']\n");
    // SCRAM never sends the password, so the same text in a row is data.
    assert_eq!(run(&format!("print(db.execute(\"SELECT '{PASSWORD}'\").fetchone()[0])")).output().trim(), PASSWORD);

    let cancel = format!(
        r#"
import threading, time
def cancel():
    watcher = psycopg.connect(db.info.dsn, autocommit=True)
    while not watcher.execute({SLEEPERS:?}).fetchone()[0]:
        time.sleep(0.05)
    db.cancel()
threading.Thread(target=cancel).start()
try:
    db.execute("SELECT pg_sleep(600)")
except psycopg.errors.QueryCanceled:
    print(db.execute("SELECT 1").fetchone())
"#
    );
    assert_eq!(run(&cancel).output(), "(1,)\n");
}

#[test]
fn a_statement_ends_with_its_call_and_no_other_call_can_cancel_it() {
    let Some(database) = Database::start() else { return };
    let project = with_modules(database.project(BARE));
    let _stack = project.up("process");
    let sleeper = r#"
import bare, time
sleeper, other = bare.Connection(), bare.Connection()
sleeper.send("SELECT pg_sleep(3600)")
other.send(f"INSERT INTO notes VALUES ('{sleeper.key.hex()}')")
while b"D" not in other.answer():
    time.sleep(0.05)
    other.send("SELECT 1 FROM notes WHERE text = 'leave'")
"#;
    std::thread::scope(|scope| {
        let call = scope.spawn(|| run_code(&project, "bare", sleeper));
        database.wait_for(&format!("SELECT ({SLEEPERS}), count(*) FROM notes"), "1|1");
        let key = database.ask("SELECT text FROM notes");
        let stranger = run_code(&project, "bare", &format!("import bare; bare.cancel(bytes.fromhex('{key}'))"));
        assert_eq!(stranger.succeeded().activity()["requests"], json!([]));
        assert_eq!(database.ask(SLEEPERS), "1");
        database.ask("INSERT INTO notes VALUES ('leave')");
        call.join().unwrap().succeeded();
    });
    database.wait_for("SELECT count(*) FROM pg_stat_activity WHERE usename = 'agent'", "0");
}

#[test]
fn a_login_is_logged_as_a_write() {
    let Some(database) = Database::start() else { return };
    let project = with_modules(database.project(BARE));
    let _stack = project.up("process");
    run_code(&project, "bare", "import bare\nbare.Connection()\nprint('in')").output();
    let log = project.run(&["audit", "export"]).ok();
    let mut entries = log.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let write = entries.find(|entry| entry["kind"] == "write").expect(&log);
    assert_eq!([&write["method"], &write["host"], &write["path"]], ["CONNECT", "db.test", "/postgres"]);
}

#[test]
fn statements_are_charged_to_the_lease() {
    let Some(database) = Database::start() else { return };
    let project = with_modules(database.project(&format!("{BARE}[broker]\nlease_requests = 4")));
    // Far more at once than renewals could keep up with.
    let burst =
        "import bare\nc = bare.Connection()\nc.socket.sendall(bare.query('') * 5000)\nfor _ in range(5000): c.answer()";
    run_code(&project, "bare", burst).fails("lease_spent", "4 upstream requests");
}

#[test]
fn the_gateway_logs_in_only_by_scram_over_verified_tls() {
    let Some(database) = Database::start() else { return };
    let plain = TcpListener::bind("127.0.0.1:0").unwrap();
    let with = |name: &str, user: &str, key: &str, line: &str| {
        let table = database.upstream(name, user);
        let kept = table.lines().filter(|line| key.is_empty() || !line.starts_with(key)).collect::<Vec<_>>().join("\n");
        format!("{kept}\n{line}\n[tools.{name}]\nbuiltin = 'postgres'\nuses = ['{name}']\nlimits = {{ time = '2m' }}\n")
    };
    let project = database.project(
        &[
            "[secrets.wrong]\nfrom = 'file:wrong'\n".into(),
            with("clear", "clear", "", ""),
            with("hashed", "hashed", "", ""),
            with("trusted", "trusted", "", ""),
            with("open", "trusted", "auth", ""),
            with("bare", "agent", "auth", ""),
            with("wrong", "agent", "auth", "auth = { type = 'password', secret = 'wrong' }"),
            with("public", "agent", "ca", ""),
            with("misnamed", "agent", "url", "url = 'postgres://agent@other.test/postgres'"),
            with("plain", "agent", "dial", &format!("dial = '{}'", plain.local_addr().unwrap())),
        ]
        .concat(),
    );
    project.write("wrong", "not-the-right-one");
    let _stack = project.up("process");
    let call = |tool| project.call(tool, &json!({ "sql": "SELECT user" }));
    assert!(call("open").output().contains(r#"[["trusted"]]"#));
    call("clear").was_denied("upstream_login", "in clear text");
    call("hashed").was_denied("upstream_login", "MD5");
    call("trusted").was_denied("upstream_login", "without proving");
    call("bare").was_denied("upstream_login", "give the upstream an `auth`");
    call("wrong").was_denied("upstream_login", "password authentication failed");
    call("public").was_denied("upstream_tls", "UnknownIssuer");
    call("misnamed").was_denied("upstream_tls", "other.test");

    let server = std::thread::spawn(move || {
        let (mut stream, mut heard) = (plain.accept().unwrap().0, Vec::new());
        stream.write_all(b"N").and_then(|()| stream.read_to_end(&mut heard)).unwrap();
        heard
    });
    call("plain").was_denied("upstream_tls", "does not offer TLS");
    assert_eq!(server.join().unwrap(), [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f], "it hears only the request for TLS");
}

#[test]
fn a_token_is_sent_only_where_the_manifest_says_so_and_over_verified_tls() {
    let Some(database) = Database::start() else { return };
    let with = |name: &str, user: &str, from: &str, to: &str| {
        let table = database.upstream(name, user).replace("type = \"password\"", "type = 'token'").replace(from, to);
        format!("{table}[tools.{name}]\nbuiltin = 'postgres'\nuses = ['{name}']\nlimits = {{ time = '2m' }}\n")
    };
    let project = database.project(
        &[
            "[secrets.wrong]\nfrom = 'file:wrong'\n".into(),
            with("token", "clear", "", ""),
            with("password", "clear", "'token'", "'password'"),
            with("stale", "clear", "secret = \"password\"", "secret = 'wrong'"),
            with("misnamed", "clear", "db.test", "other.test"),
            with("trusted", "trusted", "", ""),
            with("hashed", "hashed", "", ""),
        ]
        .concat(),
    );
    project.write("wrong", "not-the-right-one");
    let stack = project.up("process");
    let call = |tool| project.call(tool, &json!({ "sql": format!("SELECT user, '{PASSWORD}'") }));
    // A token is sent, so the same text in a row is masked.
    let echoed = call("token").output();
    assert!(echoed.contains(&format!(r#"[["clear", "{}"]]"#, "*".repeat(PASSWORD.len()))), "{echoed}");
    call("password").was_denied("upstream_login", "write `type = \"token\"`");
    call("stale").was_denied("upstream_login", "password authentication failed");
    call("misnamed").was_denied("upstream_tls", "other.test");
    call("trusted").was_denied("upstream_login", "without proving");
    call("hashed").was_denied("upstream_login", "MD5");
    assert!(!project.run(&["audit", "export"]).ok().contains(PASSWORD) && !stack.stderr().contains(PASSWORD));
}
