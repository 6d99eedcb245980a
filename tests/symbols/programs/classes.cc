// Every kind of C++ name, with some of the library inlined.
#include <vector>

#define KEEP __attribute__((noinline, used))

namespace ns {
volatile int sink;

struct Left {
    virtual ~Left() {}
};
struct Right {
    virtual int side() { return 0; }
};
struct Class : Left, Right {
    KEEP int side() override { return sink; }
    KEEP int method(const char *text) const { return text[sink]; }
    KEEP bool operator<(const Class &) const { return sink; }
    KEEP int operator()(int value) { return value + sink; }
};

template <typename T, typename... Rest> KEEP T twice(T value, Rest...) { return value + value; }

namespace {
KEEP void hidden(int value) { sink = value; }
}
}

int main(int argc, char **argv) {
    std::vector<int> numbers;
    for (int i = 0; i < argc; i++)
        numbers.push_back(i);
    auto lambda = [&](int value) KEEP { return value + numbers.back(); };
    ns::Class object;
    ns::hidden(object.method(argv[0]));
    return lambda(argc) + ns::twice(argc) + object(argc) + (object < object);
}
