"""How fast to send multicast. There is no rate to configure.

Receivers report how long datagrams have queued. The pace is steered to keep that wait short, so the link stays
busy, little is lost, and TCP finds room in the queue. Every sender steers by the same factor, so the control is
as stable with many senders as with one. Loss slows the pace only where slowing cures it.
"""

import math

DEFAULT_RATE = 1e6
MIN_RATE = 20e3
_PROPORTIONAL_S = 0.16
_INTEGRAL_S2 = 0.08
_MAX_STEP_S = 0.1
_TOLERATED_LOSS, _MOST_TOLERATED_LOSS = 0.04, 0.75
_LOSS_SAMPLE = 150
_BATCH_S = 0.014
_CATCH_UP_S = 0.03
_EMPTY_S = 0.002
_IDLE_S = 1.0


class Pacer:
    """Times are in seconds on any one clock, and rates in bytes per second."""

    def __init__(self) -> None:
        self._last_sent, self._fair = -math.inf, 0.0
        self.start(DEFAULT_RATE, 0)

    def start(self, rate: float, now: float) -> None:
        """`rate` is this sender's share of the probed link, or 0. A live pace from the same share is kept."""
        if now - self._last_sent > _IDLE_S or (rate and rate != self._fair):
            self._fair = max(MIN_RATE, rate or DEFAULT_RATE)
            # A little below it, so that the first datagrams show the delay of an empty queue.
            self.rate = self._steady = 0.9 * self._fair
            self._next_send = self._steered = self._queued_at = self._fell_behind = now
            self._lost = self._counted = 0
            self._random_loss = self._delivered_before = self._usual_queue_s = 0.0

    @property
    def batch_bytes(self) -> float:
        return self.rate * _BATCH_S

    def take_turn(self, size: int, now: float) -> float:
        """How long to wait before sending this much."""
        due = max(self._next_send, now - _CATCH_UP_S)
        if due > self._next_send:
            self._fell_behind = now
        self._next_send, self._last_sent = due + size / self.rate, now
        return max(0.0, due - now)

    def on_delay(self, queued_s: float, now: float) -> None:
        # A slower sender puts up with a longer queue, which evens the senders out.
        target = min(0.028, max(0.008, 0.015 - 0.012 * math.log2(self._steady / self._fair)))
        step, self._steered = min(_MAX_STEP_S, now - self._steered), now
        self._usual_queue_s += 0.1 * (queued_s - self._usual_queue_s)
        error = target - min(queued_s, 0.1)
        growth = error / _INTEGRAL_S2
        # A sender that does not keep up with its pace has no evidence that a faster one would do.
        keeps_up = now - self._fell_behind > 0.25 and now < self._next_send + _CATCH_UP_S
        if queued_s > _EMPTY_S or not keeps_up:
            self._queued_at = now
        growth += min(1.5, 4 * max(0.0, now - self._queued_at - 0.25))  # an empty queue: the link has room
        if growth < 0 or keeps_up:
            # TCP keeps a queue full whatever we do, so waiting alone never takes more than most of our share.
            self._steady = max(min(self._steady, self._fair / 6), self._steady * math.exp(growth * step))
        self.rate = max(MIN_RATE, self._steady * (1 + error / _PROPORTIONAL_S))

    def on_loss(self, lost: int, counted: int, now: float) -> None:
        self._lost, self._counted = self._lost + lost, self._counted + counted
        if self._counted < max(_LOSS_SAMPLE, self.rate * 0.15 / 1500):
            return
        loss, self._lost, self._counted = self._lost / self._counted, 0, 0
        excess = loss - min(_MOST_TOLERATED_LOSS, _TOLERATED_LOSS + 1.5 * self._random_loss)
        if excess <= 0:
            self._delivered_before = 0.0
            self._random_loss = min(self._random_loss, 0.8 * self._random_loss + 0.3 * loss)
        elif self._steady * (1 - loss) < 0.65 * self._delivered_before and self._usual_queue_s < _EMPTY_S:
            # Slowing down has not cured it. A full link would have a queue, and deliver as much as before.
            self._random_loss = loss
        else:
            self._delivered_before = self._delivered_before or self._steady * (1 - loss)
            self._steady = self.rate = max(MIN_RATE, self._steady * max(0.7, 0.95 - excess))
            self._queued_at = now
