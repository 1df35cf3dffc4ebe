"""A service's log: one line for each event, with the id of the job that it belongs to."""

import json
import logging
from contextvars import ContextVar
from datetime import UTC, datetime

current_job: ContextVar[str] = ContextVar("job", default="")


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        job, message = current_job.get(), super().format(record)
        if self._as_json:
            fields = {"time": time, "level": record.levelname.lower(), "job": job, "message": message}
            return json.dumps({name: value for name, value in fields.items() if value}, ensure_ascii=False)
        return f"{time} {record.levelname} {f'job={job} ' if job else ''}{message}"


def start_logging(level: str, as_json: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json))
    logging.basicConfig(level=level.upper(), handlers=[handler])
