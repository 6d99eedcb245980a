/* Runs the errands in its arguments, each a verb and one word, and prints a line for each. */
#include <arpa/inet.h>
#include <dirent.h>
#include <errno.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int list(const char *folder)
{
    struct dirent **names;
    int count = scandir(folder, &names, NULL, alphasort);
    for (int i = 2; i < count; i++)
        printf("%s ", names[i]->d_name);
    return count < 0;
}

static int copy(const char *name, const char *mode)
{
    char text[100] = "";
    FILE *file = fopen(name, mode);
    if (!file)
        return -1;
    if (*mode == 'w')
        fputs("written", file);
    else if (fscanf(file, "%99[^\n]", text))
        printf("%s ", text);
    return fclose(file);
}

static int network(void)
{
    for (struct if_nameindex *each = if_nameindex(); each && each->if_name; each++)
        printf("%s ", each->if_name);
    struct sockaddr_in own = {AF_INET, htons(9), {htonl(INADDR_LOOPBACK)}};
    return connect(socket(AF_INET, SOCK_DGRAM, 0), (struct sockaddr *)&own, sizeof own);
}

static int run(const char *verb, const char *word)
{
    if (!strcmp(verb, "list"))
        return list(word);
    if (!strcmp(verb, "read") || !strcmp(verb, "write"))
        return copy(word, *verb == 'r' ? "r" : "w");
    if (!strcmp(verb, "remove"))
        return remove(word);
    if (!strcmp(verb, "mkdir"))
        return mkdir(word, 0777);
    if (!strcmp(verb, "variable"))
        return printf("%s ", getenv(word) ?: "unset") < 0;
    if (!strcmp(word, "network"))
        return network();
    return printf("%d:%d %s ", getuid(), getgid(), getcwd(NULL, 0)) < 0;
}

int main(int argc, char **argv)
{
    for (int i = 1; i + 1 < argc; i += 2)
        puts(run(argv[i], argv[i + 1]) ? strerror(errno) : "ok");
    return 0;
}
