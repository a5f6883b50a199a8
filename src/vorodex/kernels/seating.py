"""Dealing centroids to panels: each has one home, and spare slots go to guests from just beyond the border."""

from vorodex.kernels.panels import PANEL, Panels
from vorodex.simd.compiler import inline, kernel
from vorodex.simd.memory import Ints, Longs, Struct

CHOICES = 6  # panels that a centroid asks for
MOST_AT_HOME = 56


class Seating(Struct):
    count: int
    panels: int
    choices: Ints  # [centroid][CHOICES], nearest first
    order: Longs  # of the centroids, for homes
    guest_order: Longs  # of the places in `choices`, for guests
    sizes: Ints
    homes: Ints  # each centroid's slot
    residents: Ints  # the centroid at home in each slot, or -1
    members: Ints  # the same, with guests


@inline
def _house(plan: Seating, centroid: int, panel: int) -> None:
    slot = plan.homes[centroid] = panel * PANEL + plan.sizes[panel]
    plan.residents[slot] = plan.members[slot] = centroid
    plan.sizes[panel] += 1


@inline
def _extreme_panel(plan: Seating, sign: int) -> int:
    """The fullest or, with a sign of -1, the emptiest."""
    panel = 0
    for other in range(plan.panels):
        if sign * plan.sizes[other] > sign * plan.sizes[panel]:
            panel = other
    return panel


@kernel
def seat(plan: Seating) -> None:
    """A home is the first choice that has room, or else the emptiest panel."""
    sizes, choices = plan.sizes, plan.choices
    for i in range(plan.count):
        centroid, panel = plan.order[i], -1
        for turn in range(CHOICES):
            choice = choices[centroid * CHOICES + turn]
            if choice >= 0 and sizes[choice] < MOST_AT_HOME:
                panel = choice
                break
        _house(plan, centroid, panel if panel >= 0 else _extreme_panel(plan, -1))
    for panel in range(plan.panels):
        if not sizes[panel]:  # a row that visits it alone must still find a centroid
            fullest = _extreme_panel(plan, 1)
            sizes[fullest] -= 1
            slot = fullest * PANEL + sizes[fullest]
            _house(plan, plan.residents[slot], panel)
            plan.residents[slot] = plan.members[slot] = -1
    for i in range(plan.count * CHOICES):
        centroid, panel = plan.guest_order[i] // CHOICES, choices[plan.guest_order[i]]
        if panel >= 0 and sizes[panel] < PANEL and panel != plan.homes[centroid] // PANEL:
            plan.members[panel * PANEL + sizes[panel]] = centroid
            sizes[panel] += 1


@kernel
def copy_guests(panels: Panels, homes: Ints, start: int, stop: int) -> None:
    """Fill the guests' slots in panels[start:stop] from their packed homes."""
    words = panels.words
    for slot in range(start * PANEL, stop * PANEL):
        home = homes[panels.members[slot]] if panels.members[slot] >= 0 else slot
        if home != slot:
            panels.steps[slot], panels.norms[slot] = panels.steps[home], panels.norms[home]
            panels.offsets[slot] = panels.offsets[home]
            source = panels.data + (home // PANEL * words * PANEL + home % PANEL)
            target = panels.data + (slot // PANEL * words * PANEL + slot % PANEL)
            for word in range(words):
                target[word * PANEL] = source[word * PANEL]
