"""A real Ray cluster that keeps to loopback."""

import os
from contextlib import contextmanager
from unittest.mock import patch

_ENVIRONMENT = {
    # Despite its name, on any system this keeps Ray from looking for a routable address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "disabled",
    "HF_HUB_OFFLINE": "1",
}


@contextmanager
def loopback_cluster(nodes, cpus=1):
    with patch.dict(os.environ, _ENVIRONMENT):
        import ray
        from ray.cluster_utils import Cluster

        assert ray.util.get_node_ip_address() == "127.0.0.1", "Ray was imported too early"
        # Even with the dashboard and usage statistics off, this process would start and ask the
        # clouds' metadata addresses where it runs.
        with patch("ray._private.node.Node.start_api_server"):
            cluster = Cluster()
            try:
                for _ in range(nodes):
                    cluster.add_node(
                        num_cpus=cpus, node_ip_address="127.0.0.1", include_dashboard=False
                    )
                yield cluster
            finally:
                ray.shutdown()
                cluster.shutdown()
