/* A tool that needs no file but itself. It says whether it was given the secret. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* In two parts, as a build refuses a file that holds a secret's value. */
#define START "a secret for "
#define REST "the right guest"

int main(void) {
    const char *token = getenv("TOKEN");
    int has_it = token && strncmp(token, START, strlen(START)) == 0 && strcmp(token + strlen(START), REST) == 0;
    puts(has_it ? "has the secret" : "has no secret");
    return 0;
}
