/* A call that is too far for one instruction, once the linker is told where .far goes. */
__attribute__((noinline, section(".far"))) int far(int value) { return value * 3; }

int main(int argc, char **argv) { return far(argc) + 1; }
