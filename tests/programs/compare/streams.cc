// Where char is signed, it writes one more line, through an inline function of the C++ library.
#include <iostream>

char text[] = "caf\xc3\xa9";

int main()
{
    int length = 0;
    for (; text[length]; length++)
        if (text[length] < 0) /* decides */
            std::cout << "odd byte\n";
    std::cout << length << std::endl;
}
