"""Threads that race, start programs, and share memory with a forked child."""

import multiprocessing
import random
import subprocess
import threading
import time

order = []


def work(number):
    for _ in range(3):
        order.append(number)
        time.sleep(random.random() / 1000)
    order.append(subprocess.check_output(["date", "+%N"]))


def add(total):
    for _ in range(100):
        total.value += 1


total = multiprocessing.RawValue("i")
child = multiprocessing.get_context("fork").Process(target=add, args=(total,))
child.start()
threads = [threading.Thread(target=work, args=(each,)) for each in range(3)]
for each in threads:
    each.start()
add(total)
for each in (*threads, child):
    each.join()
print(order, total.value)
