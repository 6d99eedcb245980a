/* Two clerks move money in opposite directions. It nearly always passes, yet it counts the
 * transfers with no lock, and each clerk locks the two accounts in another order. */
#include <pthread.h>
#include <unistd.h>

static pthread_mutex_t savings = PTHREAD_MUTEX_INITIALIZER, checking = PTHREAD_MUTEX_INITIALIZER;
static int balance, transfers;

static void transfer(pthread_mutex_t *from, pthread_mutex_t *to, int amount)
{
    pthread_mutex_lock(from);
    pthread_mutex_lock(to);
    balance += amount;
    pthread_mutex_unlock(to);
    pthread_mutex_unlock(from);
    transfers++;
}

static void *withdraw(void *nothing)
{
    transfer(&savings, &checking, -10);
    return nothing;
}

int main(void)
{
    pthread_t clerk;
    pthread_create(&clerk, NULL, withdraw, NULL);
    sleep(1);
    transfer(&checking, &savings, 10);
    pthread_join(clerk, NULL);
    return balance != 0 || transfers != 2;
}
