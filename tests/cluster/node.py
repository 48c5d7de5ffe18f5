"""One Ray node on loopback that talks to nothing else: `python -m tests.cluster.node FOLDER CPUS [HEAD]`.

`ray start` will not do. It swaps 127.0.0.1 for an address that it finds by aiming a socket at 8.8.8.8, and its head
asks the clouds' metadata services where it runs, even with the dashboard and usage reporting both off.
"""

import os
import sys
from unittest import mock

os.environ.update(
    RAY_USAGE_STATS_ENABLED="0",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # every address is 127.0.0.1
    RAY_enable_metrics_collection="0",
    RAY_enable_worker_prestart="0",
    RAY_prestart_worker_first_driver="0",
    RAY_memory_monitor_refresh_ms="0",
    RAY_health_check_period_ms="1000",
)

from ray import _raylet
from ray._private import services
from ray._private.node import Node
from ray._private.parameter import RayParams


class QuietNode(Node):
    def start_api_server(self, **_):
        """The dashboard's process, which is also the one that probes and reports."""

    def start_raylet(self, *args, **options):
        start = services.start_ray_process

        def without_agent(command, *args, **options):
            # The raylet insists on a process for the dashboard's agent, so it gets one that only waits for its end.
            flag = "--dashboard_agent_command="
            return start(
                [f"{flag}/bin/sh -c cat" if word.startswith(flag) else word for word in command], *args, **options
            )

        # The raylet waits for the agent's ports, and -1 is how an agent says that it has none.
        for name in ("METRICS_AGENT", "METRICS_EXPORT", "DASHBOARD_AGENT_LISTEN"):
            _raylet.persist_port(self._session_dir, self._node_id, getattr(_raylet, f"{name}_PORT_NAME"), -1)
        with mock.patch.object(services, "start_ray_process", without_agent):
            super().start_raylet(*args, **options)


def main(folder, cpus, head=None):
    parameters = RayParams(
        node_ip_address="127.0.0.1",
        gcs_address=head,
        temp_dir=folder,
        num_cpus=int(cpus),
        num_gpus=0,
        resources={"TPU": 0},  # a TPU that Ray found would be looked up in Google's metadata service
        object_store_memory=200_000_000,
        include_dashboard=False,
        include_log_monitor=False,
        no_monitor=True,
    )
    node = QuietNode(parameters, head=not head)
    print(node.gcs_address, flush=True)
    sys.stdin.read()  # ends with whoever started it


if __name__ == "__main__":
    main(*sys.argv[1:])
