"""Gathering what a job needs on the workers: its code, the modules beside it, and side files."""

import ast
import os
import pickle
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from hetcdc.errors import BadInput
from hetcdc.jobs import Chain, Job
from hetcdc.jobs.loading import Definition
from hetcdc.sizes import MIB, format_size
from hetcdc.v1.job_pb2 import JobSpec

MAX_SHIPPED_BYTES = 256 * MIB


def ship(spec: JobSpec, files: Iterable[tuple[str, Path]]) -> None:
    shipped = {file.name: file for file in spec.files}
    room = MAX_SHIPPED_BYTES - sum(len(file.content) for file in spec.files)
    for name, path in files:
        status = path.stat()
        if (room := room - status.st_size) < 0:
            raise BadInput(
                f"with {path}, a job's files are above {format_size(MAX_SHIPPED_BYTES)}; read it as an input"
            )
        if not name.isprintable():
            raise BadInput(f"{path!r} cannot travel under its name; rename it")
        if name not in shipped:
            shipped[name] = spec.files.add(
                name=name, content=path.read_bytes(), executable=bool(status.st_mode & 0o100)
            )
        elif shipped[name].content != path.read_bytes():
            raise BadInput(f"two of the job's files are named {name}; give one another name, as PATH#NAME")


def side_files(texts: Iterable[str]) -> Iterator[tuple[str, Path]]:
    """Each is PATH or, as in Hadoop, PATH#NAME. A folder travels whole."""
    for text in texts:
        given, _, name = (text, "", "") if Path(text).exists() else text.partition("#")
        yield from _tree(Path(given), name or Path(given).absolute().name)


def with_siblings(path: Path) -> Iterator[tuple[str, Path]]:
    """A file below the current folder, and if it is Python the modules beside it that it imports."""
    yield str(path), path
    for name, sibling in _siblings(path.parent, _imports(path)) if path.suffix == ".py" else ():
        yield str(path.parent / name), sibling


def ship_job(spec: JobSpec, job: str | os.PathLike[str] | Definition) -> None:
    if isinstance(job, str | os.PathLike):
        text = os.fspath(job)
        file, _, name = (text, "", "") if Path(text).exists() or ":" not in text else text.rpartition(":")
        path = Path(file)
        spec.python.file, spec.python.class_name = path.name, name
        ship(spec, [(path.name, path), *_siblings(path.resolve().parent, _imports(path))])
        return
    import cloudpickle

    kind = job if isinstance(job, type) else type(job)
    if not issubclass(kind, Job | Chain):
        raise BadInput(f"a job is a subclass of hetcdc.Job or hetcdc.Chain, or the path of its file, not {job!r}")
    try:
        spec.python.pickled = pickle.dumps((sys.version_info[:2], cloudpickle.dumps(job)))
    except (pickle.PicklingError, TypeError) as error:
        raise BadInput(f"{kind.__name__} uses something that cannot travel ({error}); make that in setup") from None
    home = getattr(sys.modules.get(kind.__module__.partition(".")[0]), "__file__", None)
    folder = Path(home).resolve().parents[Path(home).name == "__init__.py"] if home else Path.cwd()
    if folder.name not in ("site-packages", "dist-packages"):
        named = [name for name in list(sys.modules) if name.isidentifier() and name.encode() in spec.python.pickled]
        script = _imports(Path(home)) if home and Path(home).is_file() else ()
        ship(spec, _siblings(folder, [*named, *script]))


def _imports(path: Path) -> Iterator[str]:
    try:
        tree = ast.parse(path.read_bytes())
    except SyntaxError:  # the worker reports it, if the file is ever imported
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def _siblings(folder: Path, names: Iterable[str]) -> Iterator[tuple[str, Path]]:
    """The modules and packages in the folder that are imported, by the job or by one another."""
    waiting, seen = list(names), {"hetcdc", "__main__"}
    while waiting:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        module, package = folder / f"{name}.py", folder / name
        found = [(module.name, module)] if module.is_file() else []
        if package.is_dir():  # without __init__.py it may be a folder of data that only shares a module's name
            whole = (package / "__init__.py").is_file()
            found += [(label, path) for label, path in _tree(package, name) if whole or path.suffix == ".py"]
        for label, path in found:
            yield label, path
            waiting += _imports(path) if path.suffix == ".py" else ()


def _tree(path: Path, name: str) -> Iterator[tuple[str, Path]]:
    if not path.is_dir():
        yield name, path
        return
    for child in sorted(path.iterdir()):
        if not child.name.startswith(".") and child.name != "__pycache__":
            yield from _tree(child, f"{name}/{child.name}")
