/* A check-then-act race. Two tellers pay out from one account, and each first looks whether there
 * is enough. It passes unless one is interrupted between its look and its payment. */
#include <pthread.h>
#include <stdio.h>

enum { AMOUNT = 100, PAYMENTS = 60 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static long balance = AMOUNT * PAYMENTS;

static long current_balance(void)
{
    pthread_mutex_lock(&lock);
    long now = balance;
    pthread_mutex_unlock(&lock);
    return now;
}

static void pay(void)
{
    pthread_mutex_lock(&lock);
    balance -= AMOUNT;
    pthread_mutex_unlock(&lock);
}

static void *teller(void *name)
{
    char receipt[64];
    while (current_balance() >= AMOUNT) { /* the check */
        snprintf(receipt, sizeof receipt, "%s pays %d", (char *)name, AMOUNT);
        pay(); /* the act */
    }
    return NULL;
}

int main(void)
{
    pthread_t other;
    pthread_create(&other, NULL, teller, "second");
    teller("first");
    pthread_join(other, NULL);
    printf("balance: %ld\n", balance);
    return balance < 0;
}
