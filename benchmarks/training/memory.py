"""The peak memory of full rounds of the `ant` preset on this machine, all processes together."""

import subprocess
import time
from tempfile import TemporaryDirectory

import vmpo
from benchmarks import processes, results


def measure() -> results.Row:
    with TemporaryDirectory() as folder:
        driver, peak = processes.start("train", "ant", "--run.dir", folder, "--run.total_steps", 300_000), 0.0
        while driver.poll() is None:
            peak = max(peak, processes.gigabytes(driver))
            time.sleep(0.25)
        if driver.returncode:
            raise subprocess.CalledProcessError(driver.returncode, driver.args)
        last = vmpo.read_metrics(folder)[-1]
    row = {"rounds": last["round"], "env steps": last["env_steps"], "samplers": last["samplers/alive"]}
    return row | {"peak GB (PSS)": round(peak, 2)}


if __name__ == "__main__":
    results.save("memory", [measure()])
