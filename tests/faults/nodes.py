"""Run a loopback Ray cluster whose head has no CPUs, so that all jobs run on killable nodes.

Prints the address. Each line on standard input then adds a node and prints its raylet's pid.
"""

import sys


def main():
    from ray.cluster_utils import Cluster

    node_options = {"object_store_memory": 100 << 20, "dashboard_agent_listen_port": 0}
    health_check_config = {"health_check_period_ms": 500, "health_check_initial_delay_ms": 0}
    head_options = {
        "num_cpus": 0,
        "include_dashboard": False,
        "_system_config": health_check_config,
    }
    cluster = Cluster(True, head_node_args=node_options | head_options)
    print(cluster.address, flush=True)
    for _ in sys.stdin:
        node = cluster.add_node(num_cpus=1, wait=False, **node_options)
        print(node.all_processes["raylet"][0].process.pid, flush=True)


if __name__ == "__main__":
    main()
