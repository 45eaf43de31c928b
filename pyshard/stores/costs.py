"""What requests cost on one store, and so which gaps are worth reading through."""

# Even side by side, requests are not free: each costs this much work at both ends.
REQUEST_SECONDS = 0.0002
MAX_GAP = 4 << 20


class RequestCosts:
    may_guess_small = True  # that a shard of unknown size arrives whole with its index
    may_share_indexes = True  # the last one could be cached, so it pays to wait for another's

    def __init__(
        self, concurrency: int, max_gap: int | None = None, is_limited: bool = False
    ) -> None:
        self.concurrency = concurrency
        self.is_limited = is_limited  # the user chose the concurrency
        self.is_slow = concurrency > 1 or is_limited  # requests wait, rather than use a CPU
        self._fixed_gap = max_gap
        self.latency = 0.02  # seconds, until measured
        self.bandwidth = 100e6  # bytes a second, of all requests together
        self._measured = False

    @property
    def max_gap(self) -> int:
        """The bytes that arrive in the time that one more request would add."""
        if self._fixed_gap is not None:
            return self._fixed_gap
        if self.concurrency == 1:
            return 4096
        seconds = max(self.latency / self.concurrency, REQUEST_SECONDS)
        return min(int(self.bandwidth * seconds), MAX_GAP)

    def gap_for(self, ranges_per_request: int) -> int:
        """Likewise for one more range, which costs less where it shares a request."""
        is_shared = ranges_per_request > 1 and self._fixed_gap is None
        return 4096 if is_shared else self.max_gap

    def observe_latency(self, seconds: float) -> None:
        """Follows the fastest responses, since the slower ones have waited in a queue."""
        weight = 0.02 if self._measured and seconds > self.latency else 1
        self.latency += weight * (seconds - self.latency)
        self._measured = True

    def observe_transfer(self, size: int, seconds: float) -> None:
        if size >= 4 << 20 and seconds > 3 * self.latency:
            self.bandwidth = (self.bandwidth + size / (seconds - self.latency)) / 2
