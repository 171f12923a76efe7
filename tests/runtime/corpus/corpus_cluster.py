"""Starts a Ray cluster of two nodes, runs commands against it, and prints the output and status of each as JSON.

test_corpus_ray.py runs this in a network namespace. Each command is {"argv": [...], "kill_worker": bool}.
"""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress

import ray
from ray.cluster_utils import Cluster

import psutil  # isort: skip  # It is installed with Ray.


def is_writing_shard(process):
    return any(file.path.endswith(".tmp") for file in process.open_files())


def kill_worker(driver):
    """Kill a worker of this cluster while it is writing a shard. False if the job ended first."""
    while driver.poll() is None:
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error, IndexError):
                if process.cmdline()[0].startswith("ray::") and is_writing_shard(process):
                    process.suspend()
                    if is_writing_shard(process):
                        process.kill()
                        return True
                    process.resume()
        time.sleep(0.005)
    return False


def main():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Ray must not start where it can reach a network"
    driver_environment = dict(os.environ)
    # The nodes have neither the compiled module nor a compiler.
    del os.environ["TOKC_PATH"]
    os.environ["PATH"] = os.path.join(os.environ["HOME"], "bin")
    node_options = {"num_cpus": 1, "object_store_memory": 80 << 20}
    cluster = Cluster(initialize_head=True, head_node_args={**node_options, "include_dashboard": False})
    results = []
    try:
        cluster.add_node(**node_options)
        for command in json.loads(sys.argv[1]):
            argv = [cluster.address if argument == "ADDRESS" else argument for argument in command["argv"]]
            environment = {**driver_environment, "RAY_ADDRESS": cluster.address}
            driver = subprocess.Popen(
                argv, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
            )
            killed = command.get("kill_worker") and kill_worker(driver)
            results.append({"output": driver.communicate()[0], "status": driver.returncode, "killed": killed})
    finally:
        ray.shutdown()
        cluster.shutdown()
    print(json.dumps(results))


if __name__ == "__main__":
    main()
