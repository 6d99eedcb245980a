// The compiler cuts `counter` into one piece that starts it, and others that resume and end it.
#include <coroutine>

struct Task {
    struct promise_type {
        Task get_return_object() { return {std::coroutine_handle<promise_type>::from_promise(*this)}; }
        std::suspend_always initial_suspend() { return {}; }
        std::suspend_always final_suspend() noexcept { return {}; }
        void return_void() {}
        void unhandled_exception() {}
    };
    std::coroutine_handle<> handle;
};

Task counter(int n)
{
    while (n--)
        co_await std::suspend_always{};
}

int main()
{
    Task task = counter(3);
    while (!task.handle.done())
        task.handle.resume();
    task.handle.destroy();
}
