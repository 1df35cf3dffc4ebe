"""A real Prometheus watches a job, and answers the dashboards' queries."""

import json
import math
import os
import re
import time
from contextlib import ExitStack
from pathlib import Path

from deploy.check.harness import PROJECT, claim, eventually, fetch, fetch_json, require, run, server
from deploy.check.queries import query, require_watching
from deploy.check.units import service, verify_units

_MONITORING = PROJECT / "deploy/monitoring"
_PROMETHEUS = "127.0.0.1:9090"
_TARGETS = [f"127.0.0.1:{port}" for port in range(9070, 9076)]


def main() -> None:
    with claim("systemd-analyze accepts the units"):
        verify_units()
    with claim("promtool accepts the rules, and they fire when they should"):
        run("promtool", "check", "config", _MONITORING / "prometheus-compose.yaml")
        run("promtool", "test", "rules", PROJECT / "deploy/check/alert-cases.yaml")
    with ExitStack() as servers:
        _start(servers)
        run("hetcdc", "gen", "dataset:in", "--size=40MB", "--file-sizes=7MB,2MB", "--replication=2")
        run("hetcdc", "sort", "dataset:in", "-o", "dataset:out", "--scheme=coded", "--transport=relay")
        ended = time.time()
        eventually("a scrape", lambda: min(query(_PROMETHEUS, "timestamp(up)")) > ended)
        with claim("promtool accepts the metrics"):
            for target in _TARGETS:
                run("promtool", "check", "metrics", stdin=fetch(f"http://{target}/metrics"))
        with claim("Prometheus saw the job"):
            for expression in ('hetcdc_jobs_total{state="succeeded"}', "sum(hetcdc_relay_bytes_total)"):
                require(query(_PROMETHEUS, f"increase(({expression})[5m:1s]) > 0"), expression)
        for dashboard in ("cluster", "shuffle"):
            with claim(f"every panel of the {dashboard} dashboard has data"):
                panels = json.loads((_MONITORING / f"dashboards/{dashboard}.json").read_text())["panels"]
                _require_data([target["expr"] for panel in panels for target in panel["targets"]])
        with claim("the alerts watch metrics that exist, and none fires"):
            (group,) = fetch_json(f"http://{_PROMETHEUS}/api/v1/rules")["data"]["groups"]
            _require_data(re.findall(r"hetcdc_\w+(?:\{.*?\})?", " ".join(rule["query"] for rule in group["rules"])))
            require(not [rule["name"] for rule in group["rules"] if query(_PROMETHEUS, rule["query"])], "one does")


def _start(servers: ExitStack) -> None:
    run("hetcdc", "credentials", "init", "keys")
    os.environ["HETCDC_COORDINATOR"] = "127.0.0.1:7070"
    for name in ("coordinator", "worker", "relay"):
        servers.enter_context(service(name, name))
    for n in (3, 4, 5):
        servers.enter_context(service("worker", f"w{n}", listen=f"127.0.0.1:707{n}", metrics=f"127.0.0.1:907{n}"))
    os.environ["HETCDC_CREDENTIALS"] = "keys"
    settings = {
        "global": {"scrape_interval": "1s"},
        "rule_files": [str(_MONITORING / "alerts.yaml")],
        "scrape_configs": [{"job_name": "hetcdc", "static_configs": [{"targets": _TARGETS}]}],
    }
    Path("prometheus.yaml").write_text(json.dumps(settings))
    options = "--config.file=prometheus.yaml", "--storage.tsdb.path=series", f"--web.listen-address={_PROMETHEUS}"
    servers.enter_context(server("prometheus", "prometheus", *options))
    require_watching(_PROMETHEUS, len(_TARGETS))
    eventually("the workers", lambda: query(_PROMETHEUS, "hetcdc_live_workers") == [4])
    eventually("the relay", lambda: json.loads(run("hetcdc", "status", "--json"))["relays"])


def _require_data(expressions: list[str]) -> None:
    def has_data(expression: str) -> bool:
        values = query(_PROMETHEUS, expression.replace("$__rate_interval", "1m").replace("$__range", "30m"))
        return bool(values) and all(map(math.isfinite, values))

    empty = [expression for expression in expressions if not has_data(expression)]
    require(expressions and not empty, "no data for:\n" + "\n".join(empty))
