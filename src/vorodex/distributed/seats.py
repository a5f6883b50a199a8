"""Which nodes actors go to, and with how much of each."""

import math
import time
from collections import Counter
from typing import Any, NamedTuple

import ray
from ray._private.state import available_resources_per_node
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

SETTLING = 1.0  # seconds for Ray to count what has just been given back

Nodes = dict[str, dict[str, float]]


class Seat(NamedTuple):
    node: str
    cpus: float

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))

    def options(self, **others: Any) -> dict[str, Any]:
        """An actor with these fails if the node is dead, instead of waiting for room elsewhere."""
        return {"scheduling_strategy": NodeAffinitySchedulingStrategy(self.node, soft=False), **others}


def live_nodes(resource: str = "CPU") -> Nodes:
    nodes = _having({node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}, resource)
    if not nodes:
        raise ValueError(f"no node of this Ray has a {resource}")
    return nodes


def free_nodes(resource: str) -> Nodes:
    """What other work has left. If that is nothing, all there is: the caller then waits its turn."""
    nodes, deadline = live_nodes(resource), time.monotonic() + SETTLING
    while True:
        free = _having(available_resources_per_node(), resource)
        if time.monotonic() > deadline or _total(free, resource) >= _total(nodes, resource):
            return free or nodes
        time.sleep(0.02)


def seats(nodes: Nodes, count: int | None, resource: str = "CPU") -> list[Seat]:
    """`count` seats, each where it gets the most of `resource`; by default one on each node, or for each GPU."""
    taken: Counter[str] = Counter()
    if count is None and resource == "CPU":
        taken.update(nodes.keys())
    for _ in range(count or int(_total(nodes, resource)) * (resource == "GPU")):
        taken[max(nodes, key=lambda node: nodes[node][resource] / (taken[node] + 1))] += 1
    shares = {node: nodes[node].get("CPU", 0) / seated for node, seated in taken.items()}
    return [Seat(node, math.floor(shares[node]) or math.floor(shares[node] * 1000) / 1000) for node in taken.elements()]


def _having(nodes: Nodes, resource: str) -> Nodes:
    return {node: has for node, has in sorted(nodes.items()) if has.get(resource, 0) >= 1}


def _total(nodes: Nodes, resource: str) -> float:
    return sum(has[resource] for has in nodes.values())
