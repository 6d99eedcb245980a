// GCC gives none of these a mangled name.
volatile int sink;

extern "C" inline void plain() { sink = 1; }

namespace shop {
static void twice() { sink = sink * 2; }
namespace {
struct Till {
    void ring() { sink = sink + 3; }
};
}
}

int main()
{
    plain();
    shop::twice();
    shop::Till().ring();
}
