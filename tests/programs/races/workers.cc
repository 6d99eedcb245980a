// Shares data by the standard library's means. An argument adds a race.
#include <atomic>
#include <future>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <string>
#include <thread>
#include <vector>

static std::shared_mutex lock;
static std::string all, message;
static std::atomic<bool> is_sent;
static std::atomic<int> arrivals;
static volatile int careless;

static std::string work(std::shared_ptr<std::string> name, int id, int rounds)
{
    for (arrivals++; arrivals < 3;)
        std::this_thread::yield();
    for (int i = 0; i < rounds; i++)
        careless = careless + 1;
    static const std::vector<int> table(100, 1);
    if (!id) {
        message = std::string(100, 'x');
        is_sent.store(true, std::memory_order_release);
    }
    while (!is_sent.load(std::memory_order_acquire))
        std::this_thread::yield();
    std::unique_lock writing(lock);
    all += *name + message[table[id]];
    return all;
}

int main(int count, char **)
{
    std::vector<std::future<std::string>> results;
    auto name = std::make_shared<std::string>(50, 'n');
    for (int id = 0; id < 3; id++)
        results.push_back(std::async(std::launch::async, work, name, id, 10 * (count - 1)));
    name.reset();
    size_t size = 0;
    for (auto &each : results)
        size += each.get().size();
    return size != 6 * 51;
}
