//! What ordinary programs expect of a machine.

use super::{denials, run, sh};

fn python(code: &str) -> String {
    format!("/usr/bin/python3 - <<'END'\n{code}\nEND")
}

#[test]
fn a_program_can_be_run_on_a_terminal() {
    let code = r#"
import os, pty
child, terminal = pty.fork()
if not child:
    os.execlp("sh", "sh", "-c", 'stty -echo; echo "$(tty)?"; read -r name </dev/tty; echo "hello $name"; read -r name')
reader = open(terminal)
print(reader.readline(), end="")
os.write(terminal, b"ada\n")
print(reader.readline(), end="")"#;
    assert_eq!(sh(&python(code)), "/dev/pts/0?\nhello ada\n");
    assert_eq!(sh("script -qec 'test -t 0 && echo terminal' /dev/null </dev/null"), "terminal\r\n");
}

#[test]
fn a_tool_starts_with_no_terminal() {
    assert!(sh("cat /dev/tty 2>&1; true").contains("No such device or address"));
}

#[test]
fn terminals_are_bounded_and_each_sandbox_has_its_own() {
    let code = r#"
import errno, os
try:
    for count in range(100):
        os.openpty()
except OSError as error:
    print(count, errno.errorcode[error.errno], len(os.listdir("/dev/pts")))"#;
    assert_eq!(sh(&python(code)), "16 ENOSPC 17\n");
    let device = || sh("stat -c %d /dev/pts");
    let ours = std::os::unix::fs::MetadataExt::dev(&std::fs::metadata("/dev/pts").unwrap());
    assert!(super::in_guest() || device().trim() != ours.to_string());
}

#[test]
fn a_terminal_keeps_its_line_discipline() {
    // The one that it has, so that the kernel would have nothing to load.
    let code = r#"
import fcntl, os, termios
try:
    fcntl.ioctl(os.openpty()[1], termios.TIOCSETD, bytes(4))
except PermissionError:
    print("refused")"#;
    let ran = run("sh", &python(code));
    assert_eq!(denials(&ran), ["system_call"]);
    assert_eq!(ran.output(), "refused\n");
}

#[test]
fn looking_for_devices_fails_without_a_record() {
    // udev's netlink protocol, and then netfilter's.
    let open = |protocol| {
        let code = format!("import socket\ntry: socket.socket(16, 3, {protocol})\nexcept OSError as e: print(e.errno)");
        let ran = run("sh", &python(&code));
        (denials(&ran).len(), ran.output())
    };
    assert_eq!(open(15), (0, "93\n".into()));
    assert_eq!(open(12), (1, "1\n".into()));
}

#[test]
fn it_has_a_user_a_zone_an_id_and_both_loopbacks() {
    assert_eq!(
        sh("echo $USER $(id -un) $(wc -c </etc/machine-id) $(TZ=:/etc/localtime date +%Z%z)"),
        "tool tool 33 UTC+0000\n"
    );
    let code = r#"
import multiprocessing, socket
print(socket.getaddrinfo("localhost", 80, type=socket.SOCK_STREAM)[0][4][0], socket.gethostbyname(socket.gethostname()))
print(multiprocessing.Lock().acquire())"#;
    assert_eq!(sh(&python(code)), "127.0.0.1 127.0.0.1\nTrue\n");
    if std::net::TcpListener::bind("[::1]:0").is_ok() {
        let code = "import socket\nserver = socket.create_server(('::1', 8080), family=socket.AF_INET6)\n\
                    print(socket.create_connection(('ip6-localhost', 8080)).getpeername()[0])";
        assert_eq!(sh(&python(code)), "::1\n");
    }
}
