/* Preloaded, this gives broker's programs the limits of macOS, and makes some calls behave for them as
   they do in its kernel, xnu. Other programs get Linux's behaviour. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

static int is_ours(void) { return strncmp(program_invocation_short_name, "broker", 6) == 0; }

/* launchd and a shell start a program with a soft limit of 256 descriptors. One that broker itself starts
   inherits whatever broker has set. The tests need more for their clients, so `ulimit` won't do. */
__attribute__((constructor)) static void limit_descriptors(void) {
    char path[32], parent[16];
    snprintf(path, sizeof path, "/proc/%d/comm", getppid());
    FILE *file = is_ours() ? fopen(path, "re") : NULL;
    if (!file) return;
    struct rlimit limit;
    int is_first = fgets(parent, sizeof parent, file) && strncmp(parent, "broker", 6) != 0;
    if (is_first && getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur > 256) {
        limit.rlim_cur = 256;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
    fclose(file);
}

/* A Unix socket holds 8 KiB. Linux doubles what it is asked for. */
int socketpair(int domain, int type, int protocol, int ends[2]) {
    int failed = REAL(socketpair)(domain, type, protocol, ends), size = 4096;
    for (int end = 0; end < 2 && !failed && is_ours(); end++)
        setsockopt(ends[end], SOL_SOCKET, SO_SNDBUF, &size, sizeof size);
    return failed;
}

/* Descriptors that find a socket full are "too large", because xnu compares them with the room left. */
ssize_t sendmsg(int socket, const struct msghdr *message, int flags) {
    ssize_t sent = REAL(sendmsg)(socket, message, flags);
    if (sent < 0 && errno == EAGAIN && message->msg_controllen > 0 && is_ours()) errno = EMSGSIZE;
    return sent;
}

/* A device such as /dev/null can't be polled. Only a standard stream can be one here. */
int poll(struct pollfd *polled, nfds_t count, int timeout) {
    struct stat file;
    for (nfds_t index = 0; index < count && is_ours(); index++) {
        struct pollfd *entry = &polled[index];
        int is_standard = entry->fd >= 0 && entry->fd <= 2;
        if (is_standard && entry->events && fstat(entry->fd, &file) == 0 && S_ISCHR(file.st_mode)) {
            int ready = REAL(poll)(polled, count, 0);
            entry->revents = POLLNVAL;
            return ready < 0 ? ready : ready + 1;
        }
    }
    return REAL(poll)(polled, count, timeout);
}

/* There is no subreaper. */
int prctl(int option, ...) {
    unsigned long values[4];
    va_list arguments;
    va_start(arguments, option);
    for (int index = 0; index < 4; index++) values[index] = va_arg(arguments, unsigned long);
    va_end(arguments);
    if (option == PR_SET_CHILD_SUBREAPER && is_ours()) return 0;
    return REAL(prctl)(option, values[0], values[1], values[2], values[3]);
}
