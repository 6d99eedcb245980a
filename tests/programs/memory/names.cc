// Functions that go by longer names than a user types, or have no code of their own.
namespace shop {
volatile long total;

template <class T> __attribute__((noipa)) void add(T n) { total = total + n; }
__attribute__((noipa)) void open() { total = 1; }
__attribute__((always_inline)) inline void close() { total = 0; }
long peek() { return total; }
}

namespace bank {
__attribute__((noipa)) void open() { shop::total = 2; }
}

__attribute__((noinline)) static void cloned(int n, int unused) { shop::total = n; }

int main(int count, char **)
{
    void (*volatile uncalled)() = [] {
        shop::total = 3;
    };
    (void)uncalled;
    shop::open();
    bank::open();
    shop::add<int>(count);
    for (int n = 0; n < 3; n++)
        cloned(shop::peek() + n, count);
    shop::close();
}
