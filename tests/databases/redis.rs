use serde_json::json;

use crate::answers::Answer;
use crate::lab::{LOGIN, Lab, Plan, denials, methods};
use crate::servers::{PASSWORD, Server};

const DRIVER: &str = "packages = ['redis==8.2.1']\nenv.PLACEHOLDER = { placeholder = 'password' }";
const CLI: &str = "redis-cli -e --no-auth-warning -h db.test";
/// `raw` sends all its text at once, and prints the replies with each refusal as its check.
const RAW: &str = r#"
import re, socket
def raw(text):
    with socket.create_connection(("db.test", 6379)) as link:
        link.sendall(text.replace("|", "\r\n").encode())
        replies = link.makefile(newline="").read()
    print(re.sub(r"-ERR Strongroom refused this \w+ by rule `(\w+)`[^\r]*", r"-\1", replies).replace("\r\n", "|"))
"#;

fn raw(lab: &Lab, text: &str) -> String {
    lab.python("db", &format!("{RAW}raw({})", json!(text))).output().trim_end().into()
}

/// What both kinds of login must show. It ends by revoking the password.
fn works_and_keeps_the_password(lab: &Lab, server: &Server, user: &str, number: &str) {
    for options in
        ["", "--tls --cacert $SSL_CERT_FILE", "-a $PLACEHOLDER", &format!("-3 --user {user} --pass x -n {number}")]
    {
        assert_eq!(lab.sh("db", &format!("{CLI} {options} ACL WHOAMI")).output(), format!("{user}\n"), "{options}");
    }
    let set = lab.sh("db", &format!("{CLI} SET greeting Привет"));
    assert_eq!((methods(&set), &set.activity()["secrets"]), ("CONNECT SET".into(), &json!(["password"])));
    assert_eq!(server.command(&["-n", number, "GET", "greeting"]), "Привет");

    let driver = r#"
import redis
secure = {"ssl": True, "ssl_ca_certs": os.environ["SSL_CERT_FILE"], "password": os.environ["PLACEHOLDER"]}
for protocol, keys in [(2, {}), (2, secure), (3, {}), (3, secure)]:
    db = redis.Redis("db.test", protocol=protocol, client_name="tool", socket_timeout=None, **keys)
    large = os.urandom(300_000)
    replies = db.pipeline().set("large", large).get("large").hset("h", "a", 1).hgetall("h").get("none").execute()
    assert (replies[1], replies[3:]) == (large, [{b"a": b"1"}, None]), replies[2:]
    news = db.pubsub()
    news.subscribe("a", "b")
    heard = news.listen()
    assert [next(heard)["type"], next(heard)["type"], db.publish("b", "hello")] == ["subscribe", "subscribe", 1]
    print(next(heard)["data"], db.client_getname())
    news.unsubscribe()
    list(heard)
"#;
    assert_eq!(lab.python("db", driver).output().replace("b'tool'", "tool"), "b'hello' tool\n".repeat(4));

    server.command(&["-n", number, "SET", "kept", PASSWORD]);
    let echo = format!(
        r#"
import redis
for protocol in 2, 3:
    db, mask = redis.Redis("db.test", protocol=protocol, socket_timeout=None), b"*" * {}
    script = "local text = redis.call('GET', 'kept'); return {{text:rep(9000), {{ok = text:rep(200)}}, {{err = text}}, 7}}"
    bulk, status, error, number = db.eval(script, 0)
    assert (bulk, status, mask.decode() in str(error), number) == (mask * 9000, mask * 200, True, 7), error
"#,
        PASSWORD.len()
    );
    lab.sandbox_lacks_the_password("db", &echo);
    let connections = || server.command(&["CLIENT", "LIST"]).matches("name=held").count();
    lab.revoking_ends(
        "db",
        "import redis\ndb = redis.Redis('db.test', client_name='held', socket_timeout=None)\ndb.ping()",
        connections,
    );
    lab.logs_and_relay_lack_the_password(&format!("/{number}"));
}

#[test]
fn redis_takes_the_login_of_an_acl_user() {
    // The server would let `agent` do anything, so a refusal is the gateway's.
    let users = format!("user agent on >{PASSWORD} ~* &* +@all\nuser open on nopass +@all\nuser default off");
    let Some(server) = Server::redis(&users) else { return };
    let url = "rediss://agent@db.test/2";
    let lab = Plan::new(&server)
        .grant("db", url, LOGIN, DRIVER)
        .grant("open", "rediss://open@db.test/2", "", "")
        .grant("bare", url, "", "")
        .grant("wrong", url, &LOGIN.replace("secret = 'password'", "secret = 'wrong'"), "")
        .grant("beyond", "rediss://agent@db.test/99", LOGIN, "")
        .grant("misnamed", "rediss://agent@other.test/2", LOGIN, "")
        .up();
    let whoami = |tool, options| lab.sh(tool, &format!("{CLI} {options} ACL WHOAMI"));
    assert_eq!(whoami("open", "").output(), "open\n");
    whoami("bare", "").was_denied("upstream_login", "give the upstream an `auth`");
    whoami("wrong", "").was_denied("upstream_login", "WRONGPASS");
    whoami("beyond", "").was_denied("upstream_login", "refuses SELECT 99");
    whoami("misnamed", "-h other.test").was_denied("upstream_tls", "other.test");

    // The gateway's replies keep their places in a pipeline, a transaction and a subscription.
    assert_eq!(
        raw(&lab, "AUTH admin admin|INCR n|AUTH x|SELECT 3|HELLO 3 AUTH admin admin|RESET|INCR n|ACL WHOAMI|QUIT|"),
        "-user|:1|+OK|-database|-user|-database_command|:2|$5|agent|+OK|"
    );
    assert_eq!(raw(&lab, "PING|BLPOP none 0.01|SYNC|GET n|QUIT|"), "+PONG|*-1|-replication|$1|2|+OK|");
    let aborted = raw(&lab, "MULTI|INCR n|ACL LIST|EXEC|GET n|QUIT|");
    assert!(
        aborted.starts_with("+OK|+QUEUED|-database_command|-EXECABORT") && aborted.ends_with("|2|+OK|"),
        "{aborted}"
    );
    assert_eq!(
        raw(&lab, "SUBSCRIBE a b|MONITOR|QUIT|"),
        "*3|$9|subscribe|$1|a|:1|*3|$9|subscribe|$1|b|:2|-database_command|+OK|"
    );
    assert_eq!(raw(&lab, "CLIENT REPLY OFF|RESET|INCR n|CLIENT REPLY ON|SELECT 0|QUIT|"), "+OK|-database|+OK|");
    assert_eq!(raw(&lab, "PING|PING|*1|:"), "+PONG|+PONG|-database_command|");
    let piped = lab.sh("db", &format!("seq 300 | sed 's/.*/SET key& \"a b\"/' | {CLI} --pipe")).output();
    assert!(piped.contains("errors: 0, replies: 300"), "{piped}");
    works_and_keeps_the_password(&lab, &server, "agent", "2");
}

#[test]
fn redis_takes_the_password_of_requirepass_and_does_not_give_it_back() {
    let Some(server) = Server::redis(&format!("requirepass {PASSWORD}")) else { return };
    let lab = Plan::new(&server)
        .grant("db", "rediss://db.test", LOGIN, DRIVER)
        .grant("bare", "rediss://db.test", "", "")
        .up();
    assert!(server.command(&["CONFIG", "GET", "requirepass"]).contains(PASSWORD));
    let refused = lab.sh("db", &format!("{CLI} CONFIG GET requirepass"));
    refused.fails("exit_status", "Strongroom refused this command by rule `database_command`");
    assert_eq!((denials(&refused), methods(&refused)), (json!(["database_command"]), String::new()));
    // The gateway reads no scripts, and relies on the server for this.
    let script = format!("{CLI} EVAL \"return redis.call('CONFIG', 'GET', 'requirepass')\" 0");
    lab.sh("db", &script).fails("exit_status", "not allowed from script");
    lab.sh("bare", &format!("{CLI} PING")).was_denied("upstream_login", "give the upstream an `auth`");
    works_and_keeps_the_password(&lab, &server, "default", "0");
}

#[test]
fn commands_are_charged_to_the_lease() {
    let Some(server) = Server::redis(&format!("requirepass {PASSWORD}")) else { return };
    let plan = Plan::new(&server).grant("db", "rediss://db.test", LOGIN, "");
    plan.project().extend("[broker]\nlease_requests = 4");
    // Far more at once than renewals could keep up with.
    plan.up().python("db", &format!("{RAW}raw('PING|' * 5000 + 'QUIT|')")).fails("lease_spent", "4 upstream requests");
}
