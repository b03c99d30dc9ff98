/* Looks up its argument and prints the page that it serves. The tests link it with musl. */
#include <netdb.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

int main(int count, char **arguments) {
    struct addrinfo wanted = {.ai_socktype = SOCK_STREAM}, *found;
    if (count != 2 || getaddrinfo(arguments[1], "80", &wanted, &found) != 0) return 1;
    int site = socket(found->ai_family, SOCK_STREAM, 0);
    if (connect(site, found->ai_addr, found->ai_addrlen) != 0) return 2;
    dprintf(site, "GET / HTTP/1.0\r\n\r\n");
    char page[1024];
    for (ssize_t length; (length = read(site, page, sizeof page)) > 0;) fwrite(page, 1, length, stdout);
    return 0;
}
