/* An init that runs its arguments again and again, and prints how long each run took. */
#define _GNU_SOURCE
#include <spawn.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define RUNS 100

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

/* `pivot_root` refuses the kernel's first root, but not a bind mount of it. */
static int set_up(void) {
    return mount("/", "/tmp", NULL, MS_BIND, NULL) || chdir("/tmp") || mount(".", "/", NULL, MS_MOVE, NULL) || chroot(".") ||
           mount("proc", "/proc", "proc", 0, NULL) || mount("dev", "/dev", "devtmpfs", 0, NULL) ||
           !freopen("/dev/null", "r", stdin);
}

int main(int count, char **arguments) {
    char *variables[] = {"PATH=/usr/bin", NULL};
    double took[RUNS];
    int runs = 0, status = count < 2 || set_up();
    for (pid_t child; status == 0 && runs < RUNS; runs++) {
        double started = now();
        if (posix_spawn(&child, arguments[1], NULL, NULL, arguments + 1, variables) || waitpid(child, &status, 0) < 0) {
            status = 1;
        }
        took[runs] = now() - started;
    }
    for (int run = 0; status == 0 && run < runs; run++) {
        printf("took %f\n", took[run]);
    }
    fflush(stdout);
    sleep(1);
    return reboot(RB_AUTOBOOT);
}
