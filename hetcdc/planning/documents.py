"""Problems and plans as JSON documents."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from hetcdc.errors import BadInput
from hetcdc.planning.model import File, Packet, Part, Piece, Plan, Problem, Worker
from hetcdc.planning.validation import require_number, validate
from hetcdc.sizes import parse_size

_LOOKS_LIKE_BYTES = 1e6


def problem_from_json(document: object) -> Problem:
    """A size may be a number, or text such as "110MB". A null stands for a field left out."""
    top = _fields(
        document, "the problem", ("workers", "files"), ("split", "min_replicas", "replication", "max_batches")
    )
    workers = list(_items(top, "workers", ("name",), ("capacity", "reduce_share", "uplink", "zone")))
    files = list(_items(top, "files", ("name", "size")))
    with_units = False
    for where, item in workers + files:
        for field in ("capacity", "size"):
            if isinstance(item.get(field), str) and re.fullmatch(r"\s*\d+(\.\d+)?\s*", item[field]):
                item[field] = float(item[field])
            elif isinstance(item.get(field), str):
                try:
                    item[field], with_units = parse_size(item[field]), True
                except BadInput as error:
                    raise BadInput(f"{where}.{field}: {error}") from None
    top["workers"] = [Worker(**item) for _, item in workers]
    top["files"] = [File(**item) for _, item in files]
    total = sum(file.size for file in validate(Problem(**top)).files)
    return Problem(**top, in_bytes=with_units or total >= _LOOKS_LIKE_BYTES)


def plan_to_json(plan: Plan) -> dict[str, Any]:
    sets = {piece.workers for piece in plan.placement}
    listed = {names: sorted(names, key=lambda name: (len(name), name)) for names in sets}
    return {
        "load": plan.load,
        "lower_bound": plan.lower_bound,
        "bound_class": plan.bound_class,
        "placement": [
            {"file": file, "bytes": size, "workers": listed[workers]} for file, size, workers in plan.placement
        ],
        "schedule": [
            {
                "sender": sender,
                "parts": [
                    {"receiver": receiver, "holders": listed.get(holders) or sorted(holders), "bytes": size}
                    for receiver, holders, size in parts
                ],
            }
            for sender, parts in plan.schedule
        ],
    }


def plan_from_json(document: object) -> Plan:
    top = _fields(document, "the plan", ("load", "placement", "schedule"), None)

    def amount(where: str, item: dict[str, Any], field: str = "bytes") -> float:
        return require_number(f"{where}{field}", item.get(field, 0), 0, 1e30)

    def names(where: str, item: dict[str, Any], field: str) -> frozenset[str]:
        if not isinstance(item[field], list):
            raise BadInput(f"{where}.{field} must be a list of workers' names")
        return frozenset(map(str, item[field]))

    placement = [
        Piece(str(item["file"]), amount(f"{where}.", item), names(where, item, "workers"))
        for where, item in _items(top, "placement", ("file", "bytes", "workers"), None)
    ]
    schedule = [
        Packet(
            str(packet["sender"]),
            [
                Part(str(item["receiver"]), names(where, item, "holders"), amount(f"{where}.", item))
                for where, item in _items(packet, "parts", ("receiver", "holders", "bytes"), None, f"{outer}.")
            ],
        )
        for outer, packet in _items(top, "schedule", ("sender", "parts"), None)
    ]
    return Plan(
        amount("", top, "load"), amount("", top, "lower_bound"), str(top.get("bound_class", "")), placement, schedule
    )


def _fields(value: object, where: str, required: Collection[str], optional: Collection[str] | None) -> dict[str, Any]:
    """With `optional` as None, any further field is let through."""
    if not isinstance(value, dict):
        raise BadInput(f"{where} must be an object with {' and '.join(required)}")
    fields = {name: item for name, item in value.items() if item is not None}
    for name in fields:
        if optional is not None and name not in required and name not in optional:
            raise BadInput(f"{where} has an unknown field {name!r}; it takes {', '.join([*required, *optional])}")
    for name in required:
        if name not in fields:
            raise BadInput(f"{where} lacks the field {name!r}")
    return fields


def _items(
    parent: dict[str, Any],
    field: str,
    required: Collection[str],
    optional: Collection[str] | None = (),
    prefix: str = "",
) -> Iterator[tuple[str, dict[str, Any]]]:
    if not isinstance(parent[field], list):
        raise BadInput(f"{prefix}{field} must be a list")
    for index, item in enumerate(parent[field]):
        where = f"{prefix}{field}[{index}]"
        yield where, _fields(item, where, required, optional)
