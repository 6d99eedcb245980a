/* Connects to a loopback port and to a socket's path, and then to that port as its own. */
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>

int main(int count, char **words)
{
    struct sockaddr_in port = {AF_INET, htons(atoi(words[1])), {htonl(INADDR_LOOPBACK)}};
    struct sockaddr_un path = {AF_UNIX};
    strcpy(path.sun_path, words[count - 1]);
    printf("port %d\n", connect(socket(AF_INET, SOCK_STREAM, 0), (void *)&port, sizeof port));
    printf("path %d\n", connect(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&path, sizeof path));
    int server = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(server, (void *)&port, sizeof port) || listen(server, 1))
        return 1;
    printf("own port %d\n", connect(socket(AF_INET, SOCK_STREAM, 0), (void *)&port, sizeof port));
}
