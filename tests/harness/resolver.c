/* Preloaded into test servers so that they never ask real DNS and never connect beyond loopback.
 *
 * Names under .test are 127.0.0.1 and all others do not exist, unless the file $HOOKLINE_TEST_HOSTS has a
 * line "NAME ANSWER", where ANSWER is "hang", "fail" or addresses joined by commas. resolver.py writes it. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <errno.h>
#include <fnmatch.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

static void record(const char *variable, const char *line) {
    const char *path = getenv(variable);
    FILE *file = path ? fopen(path, "ae") : NULL;
    if (file) {
        fprintf(file, "%s\n", line);
        fclose(file);
    }
}

static void look_up(const char *name, char answer[static 256]) {
    int is_local = fnmatch("*.test", name, 0) == 0 || strcmp(name, "localhost") == 0;
    strcpy(answer, is_local ? "127.0.0.1" : "fail");

    const char *path = getenv("HOOKLINE_TEST_HOSTS");
    FILE *file = path ? fopen(path, "re") : NULL;
    if (!file)
        return;
    char pattern[256], rule[256];
    while (fscanf(file, "%255s %255s", pattern, rule) == 2)
        if (fnmatch(pattern, name, 0) == 0)
            strcpy(answer, rule);
    fclose(file);
}

int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **result) {
    struct addrinfo numeric = hints ? *hints : (struct addrinfo){0};
    numeric.ai_flags |= AI_NUMERICHOST;
    int status = REAL(getaddrinfo)(name, service, &numeric, result);
    if (status == 0 || !name)
        return status;

    record("HOOKLINE_TEST_LOOKUPS", name);
    char answer[256];
    for (look_up(name, answer); strcmp(answer, "hang") == 0; look_up(name, answer))
        usleep(200 * 1000);

    *result = NULL;
    struct addrinfo **tail = result;
    for (char *rest = answer, *address; (address = strsep(&rest, ","));)
        if (REAL(getaddrinfo)(address, service, &numeric, tail) == 0)
            while (*tail)
                tail = &(*tail)->ai_next;
    return *result ? 0 : EAI_NONAME;
}

static int leaves_loopback(const struct sockaddr *address) {
    if (address->sa_family == AF_INET)
        return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 != 127;
    if (address->sa_family != AF_INET6)
        return 0;
    const struct in6_addr *ip = &((const struct sockaddr_in6 *)address)->sin6_addr;
    return !IN6_IS_ADDR_LOOPBACK(ip) && !(IN6_IS_ADDR_V4MAPPED(ip) && ip->s6_addr[12] == 127);
}

int connect(int socket, const struct sockaddr *address, socklen_t length) {
    if (leaves_loopback(address)) {
        errno = ENETUNREACH;
        return -1;
    }
    return REAL(connect)(socket, address, length);
}
