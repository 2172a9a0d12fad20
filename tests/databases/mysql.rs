use std::path::Path;
use std::process::Command;

use serde_json::json;
use strongroom_test_support::{Project, Ran, tool};

use crate::answers::Answer;
use crate::lab::{LOGIN, Lab, Plan, denials, methods};
use crate::servers::{PASSWORD, Server};

const URL: &str = "mysql://agent@db.test/shop";
const DRIVER: &str = "packages = ['pymysql==1.2.4']\nenv.PLACEHOLDER = { placeholder = 'password' }";
const CONNECT: &str = r#"
import pymysql
def connect(**keys):
    return pymysql.connect(**{"host": "db.test", "user": "agent", "autocommit": True, **keys})
def ask(db, sql, *values):
    with db.cursor() as cursor:
        cursor.execute(sql, values or None)
        return cursor.fetchone()
"#;
const MARIADB: &str = "mariadb --no-defaults -h db.test -u agent -NB";
const MYSQL: &str = "LD_LIBRARY_PATH=/tool /tool/mysql --no-defaults -h db.test -u agent -NB";
const WHOAMI: &str = "-e 'SELECT CURRENT_USER(), DATABASE()'";

/// Copies MySQL's own client, and the libraries that came with it, into the tool's files.
fn add_mysql_client(project: &Project) -> Option<()> {
    let client = tool("databases/bin/mysql")?;
    let (listing, home) = (Ran::of(Command::new("ldd").arg(&client)).ok(), client.parent()?);
    for path in listing.split_whitespace().map(Path::new).filter(|path| path.starts_with(home)).chain([&*client]) {
        std::fs::copy(path, project.path("files").join(path.file_name()?)).unwrap();
    }
    Some(())
}

fn driver(lab: &Lab, code: &str) -> Ran {
    lab.python("db", &format!("{CONNECT}{code}"))
}

/// What both servers must show. It ends by revoking the password.
fn works_and_keeps_the_password(lab: &Lab, server: &Server) {
    let verified = "--ssl-ca=$SSL_CERT_FILE --ssl-verify-server-cert";
    for options in ["--skip-ssl shop", verified, "-p$PLACEHOLDER --compress"] {
        assert_eq!(lab.sh("db", &format!("{MARIADB} {options} {WHOAMI}")).output(), "agent@%\tshop\n", "{options}");
    }
    let ran = driver(
        lab,
        r#"
plain = connect(database="shop", ssl_disabled=True)
secure = connect(password=os.environ["PLACEHOLDER"], ssl_ca=os.environ["SSL_CERT_FILE"], ssl_verify_cert=True, ssl_verify_identity=True)
ask(plain, "INSERT INTO notes VALUES (%s)", "Привет")
print(ask(secure, "SELECT text FROM notes"), ask(plain, "SELECT CONNECTION_ID()") == (plain.thread_id(),))
"#,
    );
    assert!(methods(&ran).starts_with("DIAL CONNECT QUERY"), "{}", methods(&ran));
    assert_eq!(ran.activity()["secrets"], json!(["password"]));
    assert_eq!(ran.output(), "('Привет',) True\n");

    for (options, check) in [("-u other", "user"), ("books", "database")] {
        let refused = lab.sh("db", &format!("{MARIADB} {options} {WHOAMI}"));
        refused.was_denied(check, "is granted");
        assert_eq!(methods(&refused), "DIAL");
    }
    // The connection outlives each refusal.
    let refused = driver(
        lab,
        r#"
db = connect(local_infile=True)
def command(code, payload):
    db._execute_command(code, payload)
    db._read_ok_packet()
for attempt in [
    lambda: db.select_db("shop"),
    lambda: db.select_db("books"),
    lambda: command(0x11, b"other\0\0"),
    lambda: command(0x12, bytes(10)),
    lambda: ask(db, "LOAD DATA LOCAL INFILE '/etc/hosts' INTO TABLE notes"),
]:
    try:
        print(attempt())
    except pymysql.Error as error:
        print(error.args[1].split("`")[1] if "Strongroom" in error.args[1] else "local" in error.args[1].lower())
print(ask(db, "SELECT CURRENT_USER(), DATABASE(), count(*) FROM notes"))
"#,
    );
    assert_eq!(denials(&refused), json!(["database", "database_command", "replication"]));
    assert_eq!(refused.output(), "None\ndatabase\ndatabase_command\nreplication\nTrue\n('agent@%', 'shop', 1)\n");

    server.ask(&format!("UPDATE shop.notes SET text = '{PASSWORD}'"));
    let echo = format!(
        r#"{CONNECT}
db = connect()
assert ask(db, "SELECT repeat(text, 9000), 7 FROM notes") == ("*" * 9000 * {}, 7)
try: ask(db, "SET @text = (SELECT text FROM notes)"), ask(db, "SET sql_mode = @text")
except pymysql.Error as error: assert "****" in str(error), error
else: assert False"#,
        PASSWORD.len()
    );
    lab.sandbox_lacks_the_password("db", &echo);
    let open = "SELECT count(*) FROM information_schema.processlist WHERE user = 'agent'";
    lab.revoking_ends("db", &format!("{CONNECT}db = connect()"), || server.ask(open).parse().unwrap());
    lab.logs_and_relay_lack_the_password("/shop");
}

#[test]
fn mysql_takes_a_login_by_caching_sha2_password_in_full_and_then_by_its_fast_path() {
    let Some(server) = Server::mysql() else { return };
    let plan = Plan::new(&server).grant("db", URL, LOGIN, DRIVER);
    let Some(()) = add_mysql_client(plan.project()) else { return };
    let lab = plan.up();

    // A wrong proof would also end in a login, by the full method. Only the password's packet tells them apart.
    let received = || {
        let status = lab.sh("db", &format!("{MYSQL} -e \"SHOW SESSION STATUS LIKE 'Bytes_received'\"")).output();
        status.split_whitespace().last().unwrap().parse::<usize>().unwrap()
    };
    let (full, fast) = (received(), received());
    assert_eq!(full - fast, 4 + PASSWORD.len() + 1);

    let verified = "--ssl-mode=VERIFY_IDENTITY --ssl-ca=$SSL_CERT_FILE";
    for options in ["--ssl-mode=DISABLED shop", verified, "--ssl-mode=DISABLED -p$PLACEHOLDER"] {
        let output = lab.sh("db", &format!("{MYSQL} {options} {WHOAMI} 2>/dev/null")).output();
        assert_eq!(output, "agent@%\tshop\n", "{options}");
    }
    // Attributes change the layout of a query, so both legs must have agreed on them.
    let attributed = format!("printf 'query_attributes n 6\\nSELECT 6 * 7;' | {MYSQL} --commands --named-commands");
    assert_eq!(lab.sh("db", &attributed).output(), "42\n");
    lab.sh("db", &format!("{MYSQL} -u other {WHOAMI}")).was_denied("user", "not `other`");
    works_and_keeps_the_password(&lab, &server);
}

#[test]
fn mariadb_takes_a_login_by_mysql_native_password_or_with_a_token() {
    let Some(server) = Server::mariadb() else { return };
    server.ask(&format!(
        "CREATE USER cloud IDENTIFIED VIA cleartext_plugin_server USING '{PASSWORD}'; CREATE USER open;
         GRANT ALL ON shop.* TO cloud, open"
    ));
    let cloud = URL.replace("agent", "cloud");
    let lab = Plan::new(&server)
        .grant("db", URL, LOGIN, DRIVER)
        .grant("token", &cloud, &LOGIN.replace("type = 'password'", "type = 'token'"), "")
        .grant("clear", &cloud, LOGIN, "")
        .grant("open", &URL.replace("agent", "open"), "", "")
        .grant("bare", URL, "", "")
        .grant("wrong", URL, &LOGIN.replace("secret = 'password'", "secret = 'wrong'"), "")
        .grant("misnamed", &URL.replace("db.test", "other.test"), LOGIN, "")
        .up();
    let whoami = |tool, options| lab.sh(tool, &format!("{MARIADB} {options} {WHOAMI}"));
    assert_eq!(whoami("db", "").output(), "agent@%\tshop\n");
    assert_eq!(whoami("token", "-u cloud").output(), "cloud@%\tshop\n");
    assert_eq!(whoami("open", "-u open").output(), "open@%\tshop\n");
    whoami("clear", "-u cloud").was_denied("upstream_login", "write `type = \"token\"`");
    whoami("bare", "").was_denied("upstream_login", "give the upstream an `auth`");
    whoami("wrong", "").was_denied("upstream_login", "Access denied for user 'agent'");
    whoami("misnamed", "-h other.test").was_denied("upstream_tls", "other.test");

    // Each way this takes two packets, and the password lies across their border. A length takes 9 bytes of the first.
    server.ask(&format!("CREATE TABLE shop.kept AS SELECT '{PASSWORD}' AS text"));
    let large = format!(
        r#"
db, filler = connect(max_allowed_packet=1 << 25), "." * (0xffffff - 9 - 10)
print(ask(db, "SELECT concat(%s, text, '!') FROM kept", filler) == (filler + "*" * {} + "!",))"#,
        PASSWORD.len()
    );
    assert_eq!(driver(&lab, &large).output(), "True\n");
    works_and_keeps_the_password(&lab, &server);
}
