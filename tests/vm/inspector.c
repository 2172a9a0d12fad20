/* Stands in for init. It prints what the kernel made of the machine, and then ends it. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <sys/klog.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/syscall.h>
#include <termios.h>
#include <unistd.h>

enum { READ_WHOLE_LOG = 3 };

static char text[1 << 18];

static void each(const char *pattern, void (*visit)(const char *path)) {
    glob_t found;
    if (glob(pattern, 0, NULL, &found) == 0)
        for (size_t index = 0; index < found.gl_pathc; index++)
            visit(found.gl_pathv[index]);
}

static void load(const char *path) {
    int failed = syscall(SYS_finit_module, open(path, O_RDONLY), "", 0);
    printf("%s %s\n", failed ? "not loaded" : "loaded", path);
}

static void name(const char *path) {
    puts(path);
}

static void show(const char *path) {
    FILE *file = fopen(path, "r");
    while (file && fgets(text, sizeof text, file))
        fputs(text, stdout);
}

int main(void) {
    mount("proc", "/proc", "proc", 0, NULL);
    mount("sysfs", "/sys", "sysfs", 0, NULL);
    each("/modules/*/*", load);
    int length = klogctl(READ_WHOLE_LOG, text, sizeof text);
    fwrite(text, 1, length > 0 ? length : 0, stdout);
    show("/proc/crypto");
    each("/sys/firmware/*", name);
    each("/sys/firmware/efi/*", name);
    each("/sys/bus/*/drivers/*", name);
    puts("inspected");
    fflush(stdout);
    tcdrain(STDOUT_FILENO);
    return reboot(RB_AUTOBOOT);
}
