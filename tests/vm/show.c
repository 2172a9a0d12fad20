/* Prints a line for each file: whether it is the tool's own and can be written, its size, and how it ends. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

int main(int count, char **paths) {
    for (int index = 1; index < count; index++) {
        struct stat facts;
        char end[4] = "";
        int file = open(paths[index], O_RDONLY);
        if (file < 0 || fstat(file, &facts) != 0 || pread(file, end, 3, facts.st_size - 3) != 3) {
            printf("%s missing\n", paths[index]);
            continue;
        }
        const char *owner = facts.st_uid == getuid() ? "own" : "foreign";
        const char *access = open(paths[index], O_WRONLY) < 0 ? "read-only" : "writable";
        printf("%s %s %s %ld %s\n", paths[index], owner, access, (long)facts.st_size, end);
    }
    return 0;
}
