"""Measures the daemon from outside, with a mosquitto of its own on loopback.

    station.py RECIPE IMAGE_DIR [--gonogo BINARY] [start idle trigger backlog soak viewers history]

The recipe and images are for `start`, `idle` and `viewers`. The others measure the plumbing, so they use a tiny model.
"""

import argparse
import json
import os
import queue
import shutil
import socket
import sqlite3
import subprocess
import tempfile
import threading
import time
import urllib.request
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from paho.mqtt import client as mqtt

TINY = Path(__file__).resolve().parents[1] / "tests/stored/recipe-1"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for(probe, seconds=600):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        try:
            if found := probe():
                return found
        except OSError:
            pass
        time.sleep(0.1)
    raise TimeoutError


@contextmanager
def process(*command, stdout=subprocess.DEVNULL):
    with subprocess.Popen(command, stdout=stdout, stderr=subprocess.DEVNULL) as running:
        try:
            yield running
        finally:
            running.terminate()


class Bench:
    def __init__(self, args, home):
        self.args, self.home, self.web, self.port = args, Path(home), free_port(), free_port()
        (self.home / "tiny").mkdir()
        shutil.copy(TINY / "reference.jpg", self.home / "tiny")

    def daemon(self, mode, tiny=True, broker=True, **options):
        recipe, images = (TINY, self.home / "tiny") if tiny else (self.args.recipe.resolve(), self.args.images.resolve())
        (self.home / "line.toml").write_text(
            f"station = 'line'\nrecipe = '{recipe}'\n[source]\nkind = 'folder'\npath = '{images}'\nrepeat = true\n"
            f"[trigger]\nmode = '{mode}'\n[web]\nlisten = '127.0.0.1:{self.web}'\n" + broker * f"[mqtt]\nurl = 'mqtt://127.0.0.1:{self.port}'"
        )
        return process(self.args.gonogo, "run", "--config", self.home / "line.toml", **options)

    def broker(self):
        (self.home / "mosquitto.conf").write_text(f"listener {self.port} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\nmax_queued_messages 0")
        return process(shutil.which("mosquitto") or "/usr/sbin/mosquitto", "-c", self.home / "mosquitto.conf")

    def get(self, path):
        return urllib.request.urlopen(f"http://127.0.0.1:{self.web}/{path}").read()

    def stat(self, name):
        return json.loads(self.get("api/live"))["stats"][name]

    def start(self):
        begun = time.perf_counter()
        with self.daemon("continuous", tiny=False, broker=False, stdout=subprocess.PIPE) as daemon:
            daemon.stdout.readline()
            print(f"start to first verdict: {time.perf_counter() - begun:.2f} s")
            threading.Thread(target=daemon.stdout.read, daemon=True).start()
            time.sleep(5)
            print(f"peak resident memory, pipeline full: {status(daemon, 'VmHWM') / 1e3:.0f} MB")

    def idle(self):
        with self.broker(), self.daemon("external", tiny=False) as daemon:
            wait_for(lambda: self.get("healthz"))
            used = lambda: sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{daemon.pid}/task").glob("*/schedstat"))
            before = used()
            time.sleep(5)
            print(f"CPU while waiting for a trigger: {(used() - before) / 5e7:.2f}% of a core")

    def trigger(self):
        with self.broker(), self.daemon("external"):
            wait_for(lambda: self.get("healthz"))
            client, results, added = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2), queue.Queue(), []
            client.on_message = lambda _client, _data, message: results.put((time.perf_counter(), message.payload))
            client.connect("127.0.0.1", self.port)
            client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            client.subscribe("gonogo/line/result/#")
            for _ in range(3000):
                time.sleep(0.002)
                sent = time.perf_counter()
                client.publish("gonogo/line/cmd/trigger")
                while results.empty():
                    client.loop()
                received, result = results.get()
                added.append(1e3 * (received - sent) - json.loads(result)["latency_ms"])
            print("cmd/trigger to subscriber, less latency_ms: p50 %.2f ms, p99 %.2f ms" % tuple(np.percentile(added, [50, 99])))

    def backlog(self):
        with self.daemon("camera"):
            wait_for(lambda: self.stat("backlog") >= 100_000)
        with self.broker():
            begun = time.perf_counter()
            with self.daemon("external"):
                wait_for(lambda: self.get("healthz") and self.stat("backlog") == 0)
                print(f"a backlog of at least 100,000 drained in {time.perf_counter() - begun:.1f} s")

    def soak(self):
        with self.broker(), self.daemon("camera") as daemon:
            for frames in (20_000, 100_000, 200_000):
                wait_for(lambda: self.stat("parts") >= frames)
                print(f"after {frames} frames: {status(daemon, 'VmRSS') / 1e3:.1f} MB, {len(os.listdir(f'/proc/{daemon.pid}/fd'))} open files")

    def viewers(self):
        with self.broker(), self.daemon("continuous", tiny=False) as daemon:
            wait_for(lambda: self.stat("parts") > 20)
            rates = {0: [], 10: []}
            for count in (0, 10) * 4:
                with ExitStack() as stack:
                    if count:
                        stalled = stack.enter_context(socket.create_connection(("127.0.0.1", self.web)))
                        stalled.sendall(b"GET /api/live/part.jpg HTTP/1.1\r\nHost: localhost\r\n\r\n" * 200)
                    # curl, since a Python client would cost the line more than the page does.
                    for path in ("api/live", "api/live/part.jpg") * max(0, count - 1):
                        stack.enter_context(process("curl", "-s", "--rate", "4/s", f"http://127.0.0.1:{self.web}/{path}?[1-99]"))
                    time.sleep(0.5)
                    before, begun = self.stat("parts"), time.perf_counter()
                    time.sleep(4)
                    rates[count].append((self.stat("parts") - before) / (time.perf_counter() - begun))
            print(f"frames a second: {np.mean(rates[0]):.1f} unwatched, {np.mean(rates[10]):.1f} with ten viewers, one of them stalled")

    def history(self):
        with self.daemon("camera", broker=False):
            wait_for(lambda: self.stat("parts"))
        with sqlite3.connect(self.home / "state/journal.sqlite") as journal:
            text, last = journal.execute("SELECT json, max(seq) FROM results").fetchone()
            rows = ((last + n, 1_800_000_000_000 + 100 * n, "ab"[n > 1000], f"P{n}", n % 50 == 0, text) for n in range(1, 1_000_001))
            journal.executemany("INSERT INTO results VALUES (?, ?, ?, ?, ?, 0, 0, ?)", rows)
        journal.close()
        with self.daemon("external", broker=False):
            wait_for(lambda: self.get("healthz"))
            early = "since=2027-01-15T08:00Z&until=2027-01-15T"
            for query in ("", "verdict=reject", "part=P77", "recipe=a", "recipe=none", f"{early}08:30Z", f"{early}12:00Z", f"{early}12:00Z&recipe=b"):
                begun = time.perf_counter()
                count = len(json.loads(self.get(f"api/results?{query}")))
                print(f"a million results, ?{query}: {count} rows in {1e3 * (time.perf_counter() - begun):.1f} ms")


def status(daemon, key):
    return 1.024 * int(Path(f"/proc/{daemon.pid}/status").read_text().split(f"{key}:")[1].split()[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recipe", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("which", nargs="*", default=["start", "idle", "trigger", "backlog", "soak", "viewers", "history"])
    parser.add_argument("--gonogo", default="target/release/gonogo")
    args = parser.parse_args()
    for name in args.which:
        with tempfile.TemporaryDirectory() as home:
            getattr(Bench(args, home), name)()


if __name__ == "__main__":
    main()
