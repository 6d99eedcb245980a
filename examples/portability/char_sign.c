/* Escapes the bytes of a text that are not ASCII. Plain char is signed on x86, but not on Arm or
 * RISC-V, where the test below is never true and the bytes go out as they are. */
#include <stdio.h>

static void put_escaped(char byte)
{
    printf("\\x%02x", byte & 0xff);
}

static void put_text(const char *text)
{
    for (; *text; text++) {
        if (*text < 0) /* the bug */
            put_escaped(*text);
        else
            putchar(*text);
    }
}

int main(int argc, char **argv)
{
    put_text(argc > 1 ? argv[1] : "na\xc3\xafve caf\xc3\xa9");
    putchar('\n');
    return 0;
}
