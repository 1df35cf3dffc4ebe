"""Finding the job in a user's module, and its steps."""

import importlib.util
import pickle
import sys
from collections.abc import Mapping
from importlib.machinery import SourceFileLoader
from itertools import islice
from pathlib import Path

from hetcdc.jobs import Chain, Job
from hetcdc.jobs.keys import MisusedJob

MAX_STEPS = 1000
IN_A_JOB = "HETCDC_IN_A_JOB"
"""A variable that the process of a job's code has."""
_MODULE = "hetcdc_job"
_OTHER_NAMES = {"mapper": "map", "combiner": "combine", "reducer": "reduce", "partitioner": "partition"}

type Definition = Job | Chain | type[Job] | type[Chain]


def load_file(path: Path, class_name: str) -> Definition:
    """The module is not `__main__`, so a script may also submit its own job."""
    name = path.stem if "." not in path.stem and not importlib.util.find_spec(path.stem, None) else _MODULE
    spec = importlib.util.spec_from_loader(name, loader := SourceFileLoader(name, str(path)))
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.parent))
    loader.exec_module(module)
    found = {
        label: value
        for label, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, Job | Chain) and value not in (Job, Chain)
    }
    if class_name:
        if class_name not in found:
            raise MisusedJob(f"{path.name} has no job named {class_name}; it has {', '.join(found) or 'none'}")
        return found[class_name]
    own = [value for value in dict.fromkeys(found.values()) if value.__module__ == name] or list(found.values())
    own = [value for value in own if issubclass(value, Chain)] or own
    leaves = [value for value in own if not any(other is not value and issubclass(other, value) for other in own)]
    if not leaves:
        raise MisusedJob(f"{path.name} defines no subclass of hetcdc.Job; other programs run under `hetcdc streaming`")
    if len(leaves) > 1:
        names = ", ".join(value.__name__ for value in leaves)
        raise MisusedJob(f"{path.name} defines several jobs ({names}); name one, as {path.name}:{leaves[0].__name__}")
    return leaves[0]


def load_pickled(pickled: bytes) -> Definition:
    """From `shipping.ship_job`."""
    version, code = pickle.loads(pickled)
    if version != sys.version_info[:2]:
        raise MisusedJob(
            "a job given as a class needs one version of Python on both sides, and the client has {}.{} and the worker "
            "{}.{}; give the job's file instead".format(*version, *sys.version_info[:2])
        )
    sys.path.insert(0, str(Path.cwd()))
    definition: Definition = pickle.loads(code)
    # A script's classes have come as code. Their instances, as keys or values, are pickled by the class's name.
    kinds: list[type] = [object]
    for kind in kinds:
        kinds += type.__subclasses__(kind)
        if kind.__module__ == "__main__":
            setattr(sys.modules["__main__"], kind.__name__, kind)
    return definition


def steps_of(definition: Definition, params: Mapping[str, str]) -> list[Job]:
    made = definition() if isinstance(definition, type) else definition
    if isinstance(made, Chain):
        made.params = params
        steps = [step() if isinstance(step, type) else step for step in islice(made.steps(), MAX_STEPS + 1)]
    else:
        steps = [made]
    if not 0 < len(steps) <= MAX_STEPS:
        raise MisusedJob(f"a chain has 1 to {MAX_STEPS} steps")
    for step in steps:
        if not isinstance(step, Job):
            raise MisusedJob(f"a job is a subclass of hetcdc.Job or an instance of one, not {step!r}")
        for other, own in _OTHER_NAMES.items():
            if callable(getattr(type(step), other, None)) and not hasattr(step, own):
                raise MisusedJob(f"{type(step).__name__} defines {other}, which would never run; name it {own}")
        if not hasattr(step, "map") and not hasattr(step, "map_batch"):
            raise MisusedJob(f"{type(step).__name__} must define map")
        if not hasattr(step, "reduce") and any(hasattr(step, name) for name in ("combine", "partition", "sort_key")):
            raise MisusedJob(f"{type(step).__name__} has no reduce, so it cannot combine, partition or sort")
    return steps
