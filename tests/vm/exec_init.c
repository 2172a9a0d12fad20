// The init of a small Linux image that runs `strongroom exec`, and the program that `exec` then runs.
// The test defines CONFIG, and the bytes OPENING and HEARTBEAT that keep the launcher from ending the guest.
#include <arpa/inet.h>
#include <fcntl.h>
#include <glob.h>
#include <net/if.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "exec_init.h"

// Prints its secret, and again at each SIGHUP.
static void program(void) {
    sigset_t hangup;
    sigemptyset(&hangup);
    sigaddset(&hangup, SIGHUP);
    sigprocmask(SIG_BLOCK, &hangup, NULL);
    for (;;) {
        char value[100] = "";
        FILE *file = fopen(getenv("TOKEN_FILE"), "r");
        if (!file || !fgets(value, sizeof value, file)) exit(1);
        fclose(file);
        dprintf(1, "the program has: %s\n", value);
        sigwaitinfo(&hangup, NULL);
    }
}

static void start_network(void) {
    glob_t modules;
    glob("/modules/virtio/*", 0, NULL, &modules);
    for (size_t i = 0; i < modules.gl_pathc; i++) syscall(SYS_finit_module, open(modules.gl_pathv[i], O_RDONLY), "", 0);
    int any = socket(AF_INET, SOCK_DGRAM, 0);
    struct ifreq interface = {.ifr_name = "eth0"};
    *(struct sockaddr_in *)&interface.ifr_addr = (struct sockaddr_in){AF_INET, .sin_addr = {inet_addr("10.0.2.15")}};
    while (ioctl(any, SIOCSIFADDR, &interface)) usleep(10000);
    interface.ifr_flags = IFF_UP;
    ioctl(any, SIOCSIFFLAGS, &interface);
}

static void keep_the_launcher_waiting(void) {
    int launcher = socket(AF_INET, SOCK_STREAM, 0);
    struct sockaddr_in address = {AF_INET, htons(STATUS_PORT), .sin_addr = {inet_addr(RELAY)}};
    if (connect(launcher, (struct sockaddr *)&address, sizeof address)) perror("the launcher");
    write(launcher, OPENING, sizeof OPENING);
    while (write(launcher, HEARTBEAT, sizeof HEARTBEAT) > 0) sleep(2);
    exit(1);
}

int main(void) {
    if (getpid() != 1) program();
    mount("devtmpfs", "/dev", "devtmpfs", 0, NULL);
    mount("proc", "/proc", "proc", 0, NULL);
    mkdir("/run", 0755);
    mount("tmpfs", "/run", "tmpfs", 0, NULL);
    int console = open("/dev/console", O_RDWR);
    for (int stream = 0; stream < 3; stream++) dup2(console, stream);
    start_network();
    if (!fork()) keep_the_launcher_waiting();
    write(creat("/run/job.toml", 0600), CONFIG, sizeof CONFIG);

    // As a service manager would.
    for (;; sleep(1)) {
        int status;
        pid_t exec = fork();
        if (!exec) {
            execl(STRONGROOM, "strongroom", "exec", "--config", "/run/job.toml", "--secret-path", "TOKEN_FILE=token",
                  "--on-rotation", "SIGHUP", "--", "/init", NULL);
            exit(127);
        }
        waitpid(exec, &status, 0);
        dprintf(1, "exec ended with %d\n", WIFEXITED(status) ? WEXITSTATUS(status) : -1);
    }
}
