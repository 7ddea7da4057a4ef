"""Run each demo on its scripted model, and end by diagnosing a broken agent."""

import subprocess
import sys

DEMOS = ["tutor", "arithmetic", "trip_planner", "approval", "gallery call-in-text"]

for demo in DEMOS:
    print(f"\n$ python -m demo_agents.{demo}", flush=True)
    subprocess.run([sys.executable, "-u", "-m", *f"demo_agents.{demo}".split()], check=True)
