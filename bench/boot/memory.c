/* Prints two figures in KiB: the memory of all the guest's processes together, which includes this one and the sandboxes
   that wait, and all the memory that is not free, which includes files and caches. */
#include <stdio.h>

int main(void) {
    FILE *meminfo = fopen("/proc/meminfo", "r");
    char line[128];
    long resident = 0, used = 0, kib;
    if (!meminfo) {
        return 1;
    }
    while (fgets(line, sizeof line, meminfo)) {
        if (sscanf(line, "AnonPages: %ld", &kib) == 1 || sscanf(line, "Mapped: %ld", &kib) == 1) {
            resident += kib;
        } else if (sscanf(line, "MemTotal: %ld", &kib) == 1) {
            used += kib;
        } else if (sscanf(line, "MemFree: %ld", &kib) == 1) {
            used -= kib;
        }
    }
    printf("%ld %ld\n", resident, used);
    return 0;
}
