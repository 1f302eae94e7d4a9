"""Drives redis-py's Lock for the harness. The protocol is in peers/README.md."""

import math
import mmap
import os
import sys
import threading
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache

import redis

SLOT_WORDS = 8


@cache
def client(url):
    return redis.Redis.from_url(url)


def lock(order, name):
    return nullcontext() if order["kind"] == "none" else client(order["urls"]).lock(name, timeout=30)


def run_task(board, plan, index, start, end):
    slot = int(plan["slot"]) + index * int(plan["own"])
    inside, counter = slot * SLOT_WORDS, slot * SLOT_WORDS + 1
    tally, waits = Counter(), Counter()
    while (asked := time.time()) < end:
        with lock(plan, f"{plan['name']}:{slot}"):
            granted = time.time()
            count = board[counter]
            time.sleep(int(plan["work_us"]) / 1e6)
            # Python has no atomic add, so it looks for other holders without announcing itself.
            tally["overlaps"] += board[inside] != 0 or board[counter] != count
            board[counter] = count + 1
        tally["cycles"] += 1
        tally["measured"] += start <= time.time() < end
        if granted >= start:
            waits[int(16 * math.log2(max(1, (granted - asked) * 1e9)))] += 1
        time.sleep(int(plan["pause_us"]) / 1e6)
    return tally, waits


def run_round(board, plan, order):
    start, end, tasks = int(order["from"]) / 1e6, int(order["until"]) / 1e6, int(plan["tasks"])
    tally, waits = Counter(), Counter()
    with ThreadPoolExecutor(tasks) as pool:
        for task_tally, task_waits in pool.map(lambda i: run_task(board, plan, i, start, end), range(tasks)):
            tally += task_tally
            waits += task_waits
    histogram = ",".join(f"{bucket}:{count}" for bucket, count in waits.items())
    return (
        f"done measured={tally['measured']} cycles={tally['cycles']} writes={tally['cycles']}"
        f" overlaps={tally['overlaps']} jit_ms=0 waits={histogram}"
    )


def take(order, release):
    with lock(order, order["name"]):
        print("got", flush=True)
        release.wait()


def abort(failure):
    traceback.print_exception(failure.exc_value)
    os._exit(1)


def main():
    threading.excepthook = abort
    with open(sys.argv[1], "r+b") as file:
        board = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
    plan, release = None, threading.Event()
    for line in sys.stdin:
        verb, *words = line.split()
        order = dict(word.split("=", 1) for word in words)
        if verb == "prepare":
            plan = order
            print("ready", flush=True)
        elif verb == "go":
            print(run_round(board, plan, order), flush=True)
        elif verb == "take":
            threading.Thread(target=take, args=(order, release), daemon=True).start()
        elif verb == "release":
            release.set()
            release = threading.Event()
        else:
            sys.exit(f"unknown order: {line}")


if __name__ == "__main__":
    main()
