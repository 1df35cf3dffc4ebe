"""Each visitor's sessions in a web server's access log. A secondary sort hands `reduce` the requests in time order.

hetcdc run examples/sessions.py 'logs/access.log*' -o sessions --param gap=1800
"""

import re
from datetime import UTC, datetime
from functools import lru_cache

import hetcdc

REQUEST = re.compile(r"(\S+) \S+ \S+ \[(\d\d/\w{3}/\d{4}:\d\d:\d\d):(\d\d) ([+-]\d{4})\]")


@lru_cache(maxsize=4096)
def minute_of(text: str, zone: str) -> int:
    return int(datetime.strptime(f"{text} {zone}", "%d/%b/%Y:%H:%M %z").timestamp())


def session(start: int, end: int, requests: int) -> dict:
    return {"start": datetime.fromtimestamp(start, UTC).isoformat(), "seconds": end - start, "requests": requests}


class Sessions(hetcdc.Job):
    def map(self, line: str):
        if request := REQUEST.match(line):
            visitor, minute, second, zone = request.groups()
            yield visitor, minute_of(minute, zone) + int(second)
        else:
            self.count("lines that are no request")

    def sort_key(self, time: int):
        return time

    def reduce(self, visitor: str, times):
        gap = int(self.params.get("gap", 1800))
        start = end = next(times)
        requests = 1
        for time in times:
            if time - end > gap:
                yield visitor, session(start, end, requests)
                start, requests = time, 0
            end, requests = time, requests + 1
        yield visitor, session(start, end, requests)
