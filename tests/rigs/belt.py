"""belt.py LINE_FILE PARTS: plays a belt. For each part it raises the trigger, then shows the part to the camera on
descriptor 3. It prints each trigger's time on the monotonic clock, and whether the part is good."""

import os
import sys
import time

pull = os.open(sys.argv[1], os.O_WRONLY)
frames = [open(f"/tmp/frames/{n}.jpg", "rb").read() for n in range(8)]
frame = 0
for part in range(int(sys.argv[2])):
    # Never the same frame twice running, in an order with no short period.
    frame = (frame + 1 + part * part // 7 % 7) % 8
    print(time.monotonic(), "reject" if frame % 2 else "pass", flush=True)
    os.pwrite(pull, b"pull-up", 0)
    time.sleep(0.07)
    os.write(3, frames[frame])
    os.pwrite(pull, b"pull-down", 0)
    time.sleep(0.08)
