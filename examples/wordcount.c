/* Finds the commonest word of each file, with one thread per file. */
#include <ctype.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_BYTES = 1 << 16, MAX_FILES = 3 };

struct job {
    const char *path, *commonest;
    size_t count;
    char text[MAX_BYTES], *words[MAX_BYTES / 2];
};

static void read_file(struct job *job)
{
    FILE *file = fopen(job->path, "r");
    if (!file) {
        perror(job->path);
        exit(1);
    }
    job->text[fread(job->text, 1, MAX_BYTES - 1, file)] = 0;
    fclose(file);
}

static char *next_word(char **cursor)
{
    while (**cursor && !isalpha((unsigned char)**cursor))
        ++*cursor;
    char *word = *cursor;
    for (; isalpha((unsigned char)**cursor); ++*cursor)
        **cursor = tolower(**cursor);
    if (**cursor)
        *(*cursor)++ = 0;
    return *word ? word : NULL;
}

static size_t split_words(struct job *job)
{
    size_t count = 0;
    for (char *cursor = job->text, *word; (word = next_word(&cursor));)
        job->words[count++] = word;
    return count;
}

static int compare_words(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static void find_longest_run(struct job *job, size_t words)
{
    for (size_t first = 0, end = 0; first < words; first = end) {
        while (end < words && strcmp(job->words[first], job->words[end]) == 0)
            end++;
        if (end - first > job->count)
            job->commonest = job->words[first], job->count = end - first;
    }
}

static void *count_words(void *argument)
{
    struct job *job = argument;
    read_file(job);
    size_t words = split_words(job);
    qsort(job->words, words, sizeof *job->words, compare_words);
    find_longest_run(job, words);
    return NULL;
}

int main(int argc, char **argv)
{
    static struct job jobs[MAX_FILES];
    pthread_t threads[MAX_FILES];
    int files = argc - 1 < MAX_FILES ? argc - 1 : MAX_FILES;
    for (int i = 0; i < files; i++) {
        jobs[i].path = argv[i + 1];
        jobs[i].commonest = "";
        pthread_create(&threads[i], NULL, count_words, &jobs[i]);
    }
    for (int i = 0; i < files; i++) {
        pthread_join(threads[i], NULL);
        printf("%s: \"%s\", %zu times\n", jobs[i].path, jobs[i].commonest, jobs[i].count);
    }
    return 0;
}
