"""From a few dials to all that the search kernel is told."""

import math
from typing import NamedTuple

from vorodex.index.snapshot import Snapshot
from vorodex.kernels.search import Effort, Filter

NO_FILTER = Filter(share=1.0)
MOST_COMPARED = 8192  # centroids; up to here, a flat search is sure to find the very nearest
LEEWAY = 0.1  # of a typical squared residual: keeps a query that sits on a centroid from trusting that list alone


class Dials(NamedTuple):
    probes: float  # infinite ranks every row
    margin: float  # in standard deviations of a code's error
    fixed: bool = False  # whether exactly `probes` lists are scanned
    lists: float = 0.0  # how many that came to, on average
    cost: float = 0.0  # the bytes that a query read, on average
    remote: float = 3e38
    remote_power: float = 0.0


EVERY_ROW = Dials(math.inf, math.inf)


def effort_for(
    snapshot: Snapshot,
    dials: Dials,
    k: int,
    among: Filter = NO_FILTER,
    least_share: float = 0.0,
    named: bool = False,
    radius: float = math.inf,
    copies: int | None = None,
) -> Effort:
    shared, partition = snapshot.generation, snapshot.generation.partition
    if not partition:
        dials = EVERY_ROW
    noise, flat = (partition.projection.count**-0.5 if partition else 1.0), shared.settings.kind == "flat"
    every_group = among.lists is not None or (flat and partition and partition.count <= MOST_COMPARED)
    groups = math.inf if every_group else 1 + (12 if flat else 7 if dials.fixed else 4) * math.sqrt(dials.probes)
    limit = radius / shared.unscale**2 / shared.halve
    return Effort(
        k=k,
        limit=limit + 1e-6 * abs(limit) if abs(limit) < 3e38 else math.copysign(math.inf, limit),
        probes=dials.probes,
        leeway=math.inf if dials.fixed else LEEWAY,
        groups=groups,
        remote=dials.remote,
        remote_power=dials.remote_power,
        cost=0 if dials.fixed else dials.cost,
        margin=min(dials.margin * noise, 1.0),
        route_margin=min(4 * noise if flat else max(dials.margin - 2, -0.5) * noise, 1.0),
        confidence=min(max(1.5, 2 * dials.margin) / math.sqrt(shared.settings.dim), 1.0),
        named=named,
        copies=copies or k or snapshot.count + 1,
        exhaustive=math.isinf(dials.probes),
        among=among,
        live_share=snapshot.live / max(snapshot.count, 1),
        least_share=least_share,
    )
