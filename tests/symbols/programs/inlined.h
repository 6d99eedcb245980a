static volatile int sink;

static inline __attribute__((always_inline)) int inner(int value) {
    sink = value;
    return sink * 3;
}

static inline __attribute__((always_inline)) int middle(int value) {
    sink = inner(value + 1);
    return sink - 1;
}
