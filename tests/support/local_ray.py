"""A single-node Ray cluster that binds only to loopback and runs the service."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.support.serving import find_free_port

_DRIVER_SCRIPT = """
import sys
import ray
from ray import serve
from isobooth.service.ray_serve import RayOptions, build

def bind_grpc_to_loopback():
    # Each replica opens a gRPC port on every interface, and Ray has no option for it.
    from ray._common import tls_utils
    add_port = tls_utils.add_port_to_grpc_server
    tls_utils.add_port_to_grpc_server = lambda server, url: add_port(server, url.replace("[::]", "127.0.0.1"))

directory, port, options = sys.argv[1:]
ray.init(address="local", num_cpus=2, num_gpus=0, object_store_memory=100_000_000, include_dashboard=False,
         log_to_driver=False, _temp_dir=directory, _system_config={"enable_metrics_collection": False},
         runtime_env={"worker_process_setup_hook": bind_grpc_to_loopback})
try:
    serve.start(http_options={"host": "127.0.0.1", "port": int(port)})
    serve.run(build(RayOptions.model_validate_json(options)))
    print("serving", flush=True)
    sys.stdin.read()
finally:
    ray.shutdown()
"""


@contextmanager
def run_ray_cluster(environment, **options):
    """Serves `RayOptions(**options)`. Yields the driver, which is the root of Ray's process tree, and the origin."""
    port = find_free_port()
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as directory:
        # Without this file in HOME, Ray queries the cloud metadata addresses, even with usage stats disabled.
        Path(directory, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        offline_environment = {
            "HOME": directory,
            "RAY_USAGE_STATS_ENABLED": "0",
            # Binds Ray to loopback on every OS. By default, Ray derives its address from the route to 8.8.8.8.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        with subprocess.Popen(
            [sys.executable, "-c", _DRIVER_SCRIPT, directory, str(port), json.dumps(options)],
            env=os.environ | environment | offline_environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as driver:
            try:
                assert "serving\n" in driver.stdout, "Ray did not start"
                yield psutil.Process(driver.pid), f"http://127.0.0.1:{port}"
            finally:
                children = psutil.Process(driver.pid).children(recursive=True)
                driver.stdin.close()
                driver.wait(60)
                for child in psutil.wait_procs(children, timeout=5)[1]:
                    child.kill()
