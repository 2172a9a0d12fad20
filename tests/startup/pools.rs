//! Real clients' pools in a `session` server.

use std::net::{SocketAddr, TcpListener};

use rustix::process::Signal;
use serde_json::{Value, json};
use strongroom_test_support::agent::Agent;
use strongroom_test_support::api::Api;
use strongroom_test_support::postgres::Postgres;
use strongroom_test_support::processes::marked;
use strongroom_test_support::{Daemon, Project, mode, tool, wait_until};

use crate::lab::{LIMITS, logged, python_server, receipt, root, with_api};
use crate::servers::{PASSWORD, Server};

const PG_URL: &str = "postgres://agent@db.test/postgres";
const PG_POOL: &str = "globalThis.pool = new (require('pg').Pool)(
    { connectionString: 'postgres://agent@db.test/postgres', max: 1, idleTimeoutMillis: 0 });";
const PG_CONNECTIONS: &str = "SELECT count(*) FROM pg_stat_activity WHERE usename = 'agent'";

fn postgres() -> Option<Postgres> {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let server = Postgres::start(address, "db.test", "hostssl all agent 127.0.0.1/32 scram-sha-256")?;
    server.ask(&format!(
        "CREATE ROLE agent LOGIN PASSWORD '{PASSWORD}'; CREATE TABLE notes (text text); GRANT ALL ON notes TO agent"
    ));
    Some(server)
}

/// With the upstream `db`.
fn with_database(url: &str, address: SocketAddr, ca: &str, keys: &str) -> Project {
    let project = Project::new(&format!(
        "[secrets.password]\nfrom = 'file:password'\n[upstreams.db]\nurl = '{url}'\ndial = '{address}'\nca = 'ca.pem'\n\
         auth = {{ type = 'password', secret = 'password' }}\n{keys}"
    ));
    project.write("password", PASSWORD);
    project.write("ca.pem", ca);
    project
}

fn with_postgres(server: &Postgres, keys: &str) -> Project {
    with_database(PG_URL, server.address, &std::fs::read_to_string(server.certificate()).unwrap(), keys)
}

/// Adds the `session` server `js`.
fn add_node(project: &Project, upstream: &str, arguments: &[&str]) -> Option<()> {
    project.extend(&format!(
        "[servers.js]\ncommand = ['node']\nargs = {}\nfiles = {:?}\nenv.NODE_PATH = '/tool/node_modules'\n\
         uses = ['{upstream}']\nlifetime = 'session'\nwarm = 0\n{}\n{LIMITS}",
        json!(arguments),
        tool("pools")?,
        root(&["nodejs"]),
    ));
    Some(())
}

struct Session {
    agent: Agent,
    mark: String,
    stack: Daemon,
    project: Project,
}

impl Session {
    fn start(project: Project, mode: &str) -> Self {
        let stack = project.up(mode);
        Self { agent: Agent::start(project.command(&["mcp"])), mark: String::new(), stack, project }
    }

    /// Of `fixtures/server.cjs`, which runs `start` when it starts.
    fn node(project: Project, upstream: &str, start: &str, mode: &str) -> Option<Self> {
        let mark = format!("pool-{}", hex::encode(strongroom_protocol::random::<8>()));
        add_node(&project, upstream, &["-e", include_str!("fixtures/server.cjs"), start, &mark])?;
        Some(Self { mark, ..Self::start(project, mode) })
    }

    /// The text, and the methods on the receipt. The server must be the one that it was.
    #[track_caller]
    fn call(&mut self, tool: &str, arguments: Value) -> (String, String) {
        let result = self.agent.call(tool, arguments);
        assert!(result.is_object(), "{}", self.stack.stderr());
        assert!(result["isError"] != true && self.agent.others.is_empty(), "{result} {:?}", self.agent.others);
        (result["content"][0]["text"].as_str().unwrap().into(), receipt(&result["_meta"]["strongroom/receipt"]).1)
    }

    #[track_caller]
    fn run(&mut self, code: &str) -> (String, String) {
        self.call("js__run", json!({ "code": code }))
    }

    /// Makes the server begin this while no call runs. Only in `process` mode.
    fn run_between_calls(&mut self, code: &str) {
        self.run(&format!("process.title = '{}'; globalThis.later = {}", self.mark, json!(code)));
        marked(&self.mark)[0].signal(Signal::USR2);
        wait_until("the server to act", || !marked(&format!("{}-acted", self.mark)).is_empty());
    }

    /// Each write's call and method.
    fn writes(&self) -> Value {
        json!(Vec::from_iter(
            logged(&self.project, "write").iter().map(|write| json!([write["call"], write["method"]]))
        ))
    }

    /// `code` gives the number of the server's connection, which was opened at its start.
    #[track_caller]
    fn keeps_its_connection(&mut self, code: &str, statement: &str) {
        let (first, second) = (self.run(code), self.run(code));
        assert!(first.0.parse::<u64>().is_ok() && first.0 == second.0, "{first:?} {second:?}");
        assert_eq!([first.1, second.1], [(); 2].map(|()| format!("REUSE {statement}")));
        assert_eq!(self.run("return 'idle'").1, "");
        assert_eq!(self.writes(), json!([[null, "CONNECT"], [1, "REUSE"], [2, "REUSE"]]));
    }
}

#[test]
fn the_reference_postgres_server_keeps_its_pool_from_call_to_call() {
    let Some(server) = postgres() else { return };
    let project = with_postgres(&server, "");
    let program = "/tool/node_modules/@modelcontextprotocol/server-postgres/dist/index.js";
    let Some(()) = add_node(&project, "db", &[program, PG_URL]) else { return };
    let mut session = Session::start(project, &mode());
    // Its pool closes a connection that has been idle for 10 seconds, so which one a call gets is not asserted.
    for number in 0..5 {
        let (text, methods) = session.call("js__query", json!({ "sql": format!("SELECT {number} + 40 AS n") }));
        assert!(text.contains(&format!("4{number}")), "{text}");
        assert!(methods.contains("QUERY") && (methods.contains("CONNECT") || methods.contains("REUSE")), "{methods}");
    }
}

#[test]
fn a_postgres_login_at_start_needs_startup_and_is_then_kept() {
    let Some(server) = postgres() else { return };
    let start = format!("{PG_POOL} await pool.query('SELECT 1')");
    let project = with_postgres(&server, "startup = false");
    let Some(()) = add_node(&project, "db", &["-e", include_str!("fixtures/server.cjs"), &start]) else { return };
    let message = project.run_json("lock").failed(1, "exit_status");
    assert!(message.contains("add to [upstreams.db]: startup = true"), "{message}");

    let mut session = Session::node(with_postgres(&server, "startup = true"), "db", &start, &mode()).unwrap();
    session.keeps_its_connection("return (await pool.query('SELECT pg_backend_pid() AS n')).rows[0].n", "QUERY");
}

#[test]
fn a_mysql_pool_is_kept() {
    let Some(server) = Server::mariadb() else { return };
    let project = with_database("mysql://agent@db.test/shop", server.address, &server.certificates, "startup = true");
    let start = "globalThis.pool = require('mysql2/promise').createPool('mysql://agent@db.test/shop');
                 await pool.query('SELECT 1')";
    let Some(mut session) = Session::node(project, "db", start, &mode()) else { return };
    session.keeps_its_connection("return (await pool.query('SELECT CONNECTION_ID() AS n'))[0][0].n", "QUERY");
}

#[test]
fn a_redis_client_is_kept_and_a_blocked_command_is_not() {
    let Some(server) = Server::redis(&format!("user agent on >{PASSWORD} ~* &* +@all")) else { return };
    let project = with_database("rediss://agent@db.test", server.address, &server.certificates, "startup = true");
    let start = "globalThis.client = await require('redis').createClient({ url: 'redis://db.test' }).connect()";
    let Some(mut session) = Session::node(project, "db", start, &mode()) else { return };
    session.keeps_its_connection("return client.clientId()", "CLIENT");

    // It would take an element from the list while no call runs.
    let id = session
        .agent
        .begin_call("js__run", json!({ "code": "client.on('error', () => {}); await client.blPop('jobs', 0)" }));
    let is_blocked = || server.command(&["CLIENT", "LIST"]).contains("cmd=blpop");
    wait_until("the command", is_blocked);
    session.agent.send(json!({ "method": "notifications/cancelled", "params": { "requestId": id } }));
    wait_until("its end", || !is_blocked());
}

#[test]
fn nothing_passes_between_calls_in_either_direction() {
    let Some(server) = postgres() else { return };
    let Some(mut session) = Session::node(with_postgres(&server, ""), "db", PG_POOL, "process") else { return };
    let listen = "globalThis.client = await pool.connect(); await client.query('LISTEN news');
                  globalThis.news = new Promise((heard) => client.on('notification', heard))";
    assert_eq!(session.run(listen).1, "CONNECT QUERY");

    server.ask("NOTIFY news, 'held'");
    assert_eq!(session.run("return (await news).payload"), ("held".into(), "RECEIVE".into()));

    session.run_between_calls("globalThis.sent = client.query(`INSERT INTO notes VALUES ('late')`)");
    assert_eq!((server.ask("SELECT count(*) FROM notes"), session.writes()), ("0".into(), json!([[1, "CONNECT"]])));
    assert_eq!(session.run("return (await sent).rowCount"), ("1".into(), "REUSE QUERY".into()));
    assert_eq!(session.writes(), json!([[1, "CONNECT"], [4, "REUSE"]]));

    // What its client has given up on is never sent.
    session
        .run_between_calls("client.query(`INSERT INTO notes VALUES ('dropped')`).catch(() => {}); await client.end()");
    server.wait_for(PG_CONNECTIONS, "0");
    assert_eq!(session.run("return 'idle'").1, "");
    assert_eq!(server.ask("SELECT text FROM notes"), "late");
}

#[test]
fn a_statement_of_a_cancelled_call_is_not_kept_for_the_next() {
    let Some(server) = postgres() else { return };
    let Some(mut session) = Session::node(with_postgres(&server, ""), "db", PG_POOL, "process") else { return };
    let code = format!(
        "process.title = '{}'; globalThis.later = \"await pool.query(`INSERT INTO notes VALUES ('x')`)\";
         await pool.query('SELECT 1'); await new Promise(() => {{}})",
        session.mark
    );
    let id = session.agent.begin_call("js__run", json!({ "code": code }));
    server.wait_for(&format!("{PG_CONNECTIONS} AND query = 'SELECT 1' AND state = 'idle'"), "1");
    session.agent.send(json!({ "method": "notifications/cancelled", "params": { "requestId": id } }));
    wait_until("the call's end", || logged(&session.project, "receipt").len() == 1);
    marked(&session.mark).iter().for_each(|server| server.signal(Signal::USR2));
    server.wait_for(PG_CONNECTIONS, "0");
    assert_eq!(server.ask("SELECT count(*) FROM notes"), "0");
}

#[test]
fn a_statement_that_is_left_running_is_cancelled() {
    let Some(server) = postgres() else { return };
    let Some(mut session) = Session::node(with_postgres(&server, ""), "db", PG_POOL, &mode()) else { return };
    let code =
        "const other = new (require('pg').Client)(pool.options); other.on('error', () => {}); await other.connect();
                other.query('SELECT pg_sleep(3600)').catch(() => {});
                while (!(await pool.query(`SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'`)).rowCount);";
    session.run(code);
    server.wait_for(PG_CONNECTIONS, "1");
    assert!(session.run("await pool.query('SELECT 1')").1.starts_with("REUSE"));
}

#[test]
fn rotation_revocation_and_the_end_of_the_lease_close_an_idle_connection() {
    let Some(server) = postgres() else { return };
    let project = with_postgres(&server, "startup = true");
    let start = format!("{PG_POOL} pool.on('error', () => {{}})");
    let Some(mut session) = Session::node(project, "db", &start, &mode()) else { return };
    for (round, line) in
        ["push", "revoke caller local", "revoke secret password", "revoke deployment test"].iter().enumerate()
    {
        session.agent = Agent::start(session.project.command(&["mcp"]));
        assert_eq!(session.run("await pool.query('SELECT 1')").1, "CONNECT QUERY");
        server.wait_for(PG_CONNECTIONS, "1");
        if round == 0 {
            server.ask("ALTER ROLE agent PASSWORD 'another-password-1'");
            session.project.write("password", "another-password-1");
        }
        session.project.run_json(line).succeeded();
        server.wait_for(PG_CONNECTIONS, "0");
        if matches!(round, 1 | 2) {
            session.project.run_json(&format!("{line} --undo")).succeeded();
            session.project.run_json("push").succeeded();
        }
    }
}

#[test]
fn undici_keeps_its_connections_on_both_versions_of_http() {
    let api = Api::start(&["api.test"]);
    let project = with_api(&api, "startup = ['GET /first']\nallow = ['POST /later']");
    let start = "globalThis.made = 0;
        globalThis.clients = [false, true].map((allowH2) => new (require('undici').Client)(
            'https://api.test', { allowH2, keepAliveTimeout: 600000 }).on('connect', () => made++));
        globalThis.ask = async (request) => {
            for (const client of clients) await (await client.request(request)).body.text();
        };
        await ask({ method: 'GET', path: '/first' })";
    let Some(mut session) = Session::node(project, "api", start, &mode()) else { return };
    for _ in 0..2 {
        let ran = session.run("await ask({ method: 'POST', path: '/later', body: 'x' }); return made");
        assert_eq!(ran, ("2".into(), "POST POST".into()));
    }
    assert_eq!(session.writes(), json!([[1, "POST"], [1, "POST"], [2, "POST"], [2, "POST"]]));
}

#[test]
fn httpx_keeps_its_connections_on_both_versions_of_http() {
    let api = Api::start(&["api.test"]);
    let start = "import httpx\nlimits = httpx.Limits(keepalive_expiry=600)\n\
        clients = [httpx.Client(http2=is_http2, limits=limits, timeout=600) for is_http2 in (False, True)]\n\
        def ask(path):\n  answers = [client.get('https://api.test' + path) for client in clients]\n  \
        return [(a.http_version + a.text, c._transport._pool.connections) for a, c in zip(answers, clients)]\n\
        first = ask('/first')";
    let rules = "startup = ['GET /first']\nallow = ['GET /later']";
    let mut session = Session::start(python_server(&api, rules, start, "lifetime = 'session'"), &mode());
    for _ in 0..2 {
        let ran = session.call("py__run", json!({ "code": "ask('/later') == first and [v for v, _ in first]" }));
        assert_eq!(ran, ("['HTTP/1.1ok', 'HTTP/2ok']".into(), "GET GET".into()));
    }
}
