"""The peak memory of full rounds of the `ant` preset on this machine, all processes together."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import processes, results
from vmpo.storage.metrics import read_lines

if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        driver, peak = processes.start("train", "ant", "--run.dir", folder, "--run.total_steps", 300_000), 0.0
        while driver.poll() is None:
            peak = max(peak, processes.gigabytes(driver))
            time.sleep(0.25)
        if driver.returncode:
            raise SystemExit(driver.returncode)
        last = read_lines(Path(folder, "metrics.jsonl"))[-1]
    row = {"rounds": last["round"], "env steps": last["env_steps"], "samplers": last["samplers/alive"]}
    results.save("memory", [row | {"peak GB (PSS)": round(peak, 2)}])
