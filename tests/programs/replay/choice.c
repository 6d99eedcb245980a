/* What it reads decides where it goes, and what it writes. */
#include <unistd.h>

int main(void)
{
    char word[8];
    read(0, word, sizeof word);
    if (word[0] != 'r') /* branch */
        return 1;
    return write(1, word, sizeof word) < 0; /* write */
}
