"""Sharing work out so that the one who finishes last does so as early as possible."""

from collections.abc import Sequence


def water_fill(amount: float, speeds: Sequence[float], levels: Sequence[float], limits: Sequence[float]) -> list[float]:
    """What each takes of `amount`, at most its limit, to even out (level + taken) / speed."""
    if amount >= sum(limits):
        return list(limits)
    if amount <= 0:
        return [0.0] * len(limits)
    rows = list(zip(speeds, levels, limits, strict=True))
    changes = [(level / speed, speed) for speed, level, _ in rows]
    changes += [((level + min(limit, amount)) / speed, -speed) for speed, level, limit in rows]
    changes.sort()
    surface, filled, rate = changes[0][0], 0.0, 0.0
    for height, change in changes:
        step = rate * (height - surface)
        if filled + step >= amount and rate > 0:
            surface += (amount - filled) / rate
            break
        surface, filled, rate = height, filled + step, rate + change
    return [min(limit, amount, max(0.0, surface * speed - level)) for speed, level, limit in rows]
