use serde_json::json;

use super::{LAB, denials, in_guest, input, run, sh};

#[test]
fn the_environment_holds_only_what_was_declared() {
    let names = sh(r"tr '\0' '\n' </proc/$$/environ | cut -d= -f1 | sort | tr '\n' ' '");
    let expected = "API_TOKEN AWS_CA_BUNDLE CURL_CA_BUNDLE DECLARED DENO_CERT GIT_SSL_CAINFO \
        GRPC_DEFAULT_SSL_ROOTS_FILE_PATH HOME HTTPLIB2_CA_CERTS LOGNAME NODE_EXTRA_CA_CERTS PATH PERL_LWP_SSL_CA_FILE \
        PGSSLROOTCERT REQUESTS_CA_BUNDLE SSL_CERT_FILE TMPDIR USER ";
    assert_eq!(names, expected);
    assert_eq!(sh("echo $PATH"), "/usr/local/bin:/usr/bin:/bin\n");
}

#[test]
fn a_tool_has_no_privilege_and_no_descriptor_but_its_own() {
    let status =
        sh("grep -E '^(Cap|NoNewPrivs|Seccomp:)' /proc/self/status | cut -f2 | sed 's/^00*$/0/' | tr '\n' ' '");
    assert_eq!(status, "0 0 0 0 0 1 2 ");
    // The fourth is the folder that is being listed.
    assert_eq!(sh("ls /proc/self/fd | tr '\n' ' '; ulimit -Hn"), "0 1 2 3 200\n");
}

#[test]
fn a_tool_sees_no_other_process_device_or_network() {
    assert_eq!(sh("cd /proc; echo [0-9]*"), "1 2\n");
    let devices = "fd full null ptmx pts random shm stderr stdin stdout tty urandom zero pts/ptmx\n";
    assert_eq!(sh("cd /dev; echo * pts/*"), devices);
    assert_eq!(sh("ls -A /sys /home /root /run 2>/dev/null | grep -v -e : -e '^$'; grep -c . /proc/net/route"), "1\n");
    assert_eq!(sh("cat /proc/1/environ /proc/1/fd/0 2>&1 | grep -c 'Permission denied'"), "2\n");
    assert_eq!(sh("cut -d: -f3 /proc/self/cgroup | sort -u"), "/\n");
}

#[test]
fn only_scratch_is_writable_and_no_call_sees_anothers() {
    assert_eq!(sh("for at in / /etc /usr /dev /proc /tmp; do touch $at/new 2>/dev/null && echo $at; done"), "/tmp\n");
    for _ in 0..3 {
        assert_eq!(sh("ls -A /tmp /dev/shm/; touch /tmp/left; sleep 600 &"), "/dev/shm/:\n\n/tmp:\n");
    }
}

#[test]
fn ways_out_fail_and_are_recorded() {
    // unshare of a user namespace, mount, ptrace, bpf, a packet socket, and io_uring, which is not on the allow list.
    // The socket stands for every other family, vsock among them.
    let attempts = "(272, 0x10000000), (165, 0, 0, 0, 0, 0), (101, 0), (321, 0, 0, 0), (41, 17, 3, 0), (425, 0, 0)";
    let script = format!(
        "import ctypes, errno\nc = ctypes.CDLL(None, use_errno=True)\n\
         for call in {attempts}: print(c.syscall(*call), errno.errorcode[ctypes.get_errno()])"
    );
    let ran = run("sh", &format!("python3 -c '{script}'"));
    let subjects = Vec::from_iter(ran.json()["denials"].as_array().unwrap().iter().map(|d| d["subject"].clone()));
    assert_eq!(subjects, ["unshare", "mount", "ptrace", "bpf", "socket"]);
    assert_eq!(denials(&ran), ["system_call"; 5]);
    assert_eq!(ran.output(), "-1 EPERM\n".repeat(5) + "-1 ENOSYS\n");
}

#[test]
fn landlock_holds_where_permissions_would_not() {
    // Only Landlock keeps a tool from signalling its init, which runs as the same user.
    assert_eq!(sh("kill -0 $$; echo $?; kill -0 1 2>/dev/null; echo $?"), "0\n1\n");
}

#[test]
fn a_stack_without_cgroups_says_so() {
    if in_guest() {
        assert!(!LAB.stack.stderr().contains("no cgroups"));
    } else {
        LAB.stack.logged("no cgroups");
    }
}

#[test]
fn a_failing_tool_keeps_its_output_and_cannot_steer_the_terminal() {
    let ran = run("sh", r"echo partial; printf 'why\033[2J' >&2; exit 7");
    assert!(ran.failed(1, "exit_status").contains("status 7"));
    assert_eq!(ran.json()["output"], "partial\n");
    assert!(ran.stderr.contains(r"why\u{1b}[2J"), "{}", ran.stderr);
}

#[test]
fn input_and_output_are_held_to_their_schemas() {
    let call = |count, script| {
        let mut input = input(script);
        input["count"] = count;
        LAB.project.call("typed", &input)
    };
    assert_eq!(call(json!(1), r#"printf '{"total":1}'"#).output(), r#"{"total":1}"#);
    assert!(call(json!("1"), r#"printf '{"total":1}'"#).failed(2, "input_schema").contains("at /count"));
    let unfit = call(json!(1), r#"printf '{"sum":1}'"#);
    assert!(unfit.failed(1, "output_schema").contains("total"));
    assert_eq!(unfit.json()["output"], "");
}
