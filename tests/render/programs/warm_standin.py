"""A renderer that stays loaded: `warm_standin.py [RULE...]`, run in the test's folder.

It notes each frame's start in `events`, and writes `out/FRAME.txt`. A rule is `ACTION` or `ACTION@FRAME`.
An action that spoils a frame does so once.
"""

import json
import os
import sys
import time

import farmd
from farmd.gpus.steering import occupy

rules, hoard = sys.argv[1:], []


def note(what, frame=None):
    os.makedirs("events", exist_ok=True)
    event = {"what": what, "frame": frame, "pid": os.getpid(), "lease": os.environ["FARMD_LEASE_ID"]}
    event["rendered"] = os.environ.get("FARMD_RENDERED_FRAME")
    with open(f"draft-{os.getpid()}", "w") as draft:
        json.dump(event, draft)
    os.replace(draft.name, f"events/{time.time_ns()}-{os.getpid()}")


def does(action, frame):
    return action in rules or f"{action}@{frame}" in rules


def does_once(action, frame):
    if not does(action, frame) or os.path.exists(f"did-{action}-{frame}"):
        return False
    open(f"did-{action}-{frame}", "w").close()
    return True


def use_card(load_percent):
    memory_mib = next((int(rule[4:]) for rule in rules if rule.startswith("mib=")), 2000)
    occupy(os.environ["FARMD_HOME"], os.environ["FARMD_GPU_UUIDS"], memory_mib, load_percent)


def wait_for_go(sign):
    open(sign, "w").close()
    while not os.path.exists("go"):
        time.sleep(0.02)


def render(frame):
    print(f"Fra:{frame} | Sample 1/4", flush=True)
    if "crowd" in rules and os.path.exists("crowded") and not os.path.exists("go"):
        wait_for_go("held")
    if does("turns", frame) and not os.path.exists("go"):
        use_card(0)
        time.sleep(1)
        use_card(100)
        time.sleep(0.6)
        use_card(0)
    if does("linger", frame):
        use_card(30)
    if does("leak", frame):
        hoard.append(b"x" * (100 << 20))
    if does("hoard", frame):
        hoard.append(frame)
        occupy(os.environ["FARMD_HOME"], os.environ["FARMD_GPU_UUIDS"], 1000 * len(hoard))
    while does("hold", frame) and not (os.path.exists("go") or os.path.exists(f"go-{frame}")):
        time.sleep(0.02)
    if does("swell", frame):
        hoard.append(b"x" * (400 << 20))
        wait_for_go("swollen")
    if does_once("hang", frame):
        time.sleep(600)
    if does_once("quit", frame):
        sys.exit(0)
    if does_once("oom", frame):
        print("Error: System is out of GPU memory")
        return
    os.makedirs("out", exist_ok=True)
    with open(f"out/{frame}.txt", "w") as file:
        file.write(f"frame {frame}")
    print(f"output of {frame}", end="")


print("loading the scene")
note("load")
time.sleep(next((int(rule[5:]) for rule in rules if rule.startswith("load=")), 0))
if does_once("hang", "load"):
    time.sleep(600)
# A later renderer stays in its load, beside a held frame.
if "crowd" in rules and not does_once("crowd", "load"):
    wait_for_go("crowded")
if "murder" in rules:  # as a watchdog of memory might
    os.kill(os.getppid(), 9)
    time.sleep(600)
if "broken" in rules:
    sys.exit("no such scene")
if "--frame" in rules:
    render(int(rules[rules.index("--frame") + 1]))
    sys.exit()
for frame in farmd.frames():
    note("frame", frame)
    render(frame)
note("exit")
