"""`python process_monitor.py FILE COMMAND...` saves its seconds, CPU seconds and peak GB."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

if __name__ == "__main__":
    start = time.perf_counter()
    process = subprocess.Popen(sys.argv[2:])
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    peak_gb = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    Path(sys.argv[1]).write_text(json.dumps([seconds, usage.ru_utime + usage.ru_stime, peak_gb]))
    sys.exit(os.waitstatus_to_exitcode(status))
