"""A run's figures, as JSON and as text."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from rawserve.bench.report import LOST, Report
from rawserve.bench.service import Totals
from rawserve.serving.metrics.families import STAGES

BUSY_SHARE = 0.8
LATE_MS = 5
_PERCENTILES = {"p50": "p50_ms", "p90": "p90_ms", "p99": "p99_ms", "p99.9": "p999_ms", "max": "max_ms"}


def figures(report: Report, rows_each: int, before: Totals | None, after: Totals | None) -> dict[str, Any]:
    """Rates and latency are of the 200s alone, so that quick refusals cannot flatter them."""
    good, counts = report.outcomes.get(200), report.counts
    return {
        "duration_s": report.seconds,
        "rows_per_request": rows_each,
        "sent": report.sent,
        "unsent": report.due - report.sent,
        "succeeded": counts.pop(200, 0),
        "failures": {"lost" if status == LOST else str(status): count for status, count in counts.items()},
        "requests_per_s": report.good_rate,
        "rows_per_s": report.good_rate * rows_each,
        "latency": asdict(good.latency) if good else None,
        "server": None if before is None or after is None else _server(before, after),
        "generator_cpu_share": report.cpu_share,
        "warnings": list(_warnings(report)),
    }


def _server(before: Totals, after: Totals) -> dict[str, Any] | None:
    def mean(metric: str, stage: str = "") -> float | None:
        keys = [(f"rawserve_{metric}_{part}", stage) for part in ("sum", "count")]
        total, count = (after.get(key, 0) - before.get(key, 0) for key in keys)
        return total / count if count > 0 else None

    stages = {stage: 1000 * mean_s for stage in STAGES if (mean_s := mean("stage_duration_seconds", stage)) is not None}
    batch_rows = mean("batch_rows")
    return {"stage_mean_ms": stages, "mean_batch_rows": batch_rows} if stages and batch_rows else None


def _warnings(report: Report) -> Iterator[str]:
    advice = "so the generator may be the bottleneck; give it a core of its own, or run several"
    if report.cpu_share > BUSY_SHARE:
        yield f"sending took {report.cpu_share:.0%} of a core, {advice}"
    elif report.lag and report.lag.p99_ms > LATE_MS:
        yield f"1 request in 100 left at least {report.lag.p99_ms:.0f} ms late, {advice}"
    if report.due > report.sent:
        yield f"{report.due - report.sent:,} of {report.due:,} requests were never sent: every connection was waiting"


def render(result: dict[str, Any]) -> Iterator[str]:
    pace = f"{result['rate']:g} requests/s offered" if result["rate"] else f"{result['connections']} connection(s)"
    yield f"model       {result['model']} (version {result['version']}, {result['provider']}) at {result['url']}"
    yield f"load        {pace}, {result['rows_per_request']} row(s) a request, {result['duration_s']:g} s"
    yield f"answered    {result['requests_per_s']:,.0f} requests/s, {result['rows_per_s']:,.0f} rows/s"
    if latency := result["latency"]:
        times = "  ".join(f"{name} {latency[key]:.2f}" for name, key in _PERCENTILES.items())
        yield f"latency ms  {times}{'  (from when each was due)' if result['rate'] else ''}"
    failures = ", ".join(f"{status}: {count:,}" for status, count in result["failures"].items())
    yield f"failures    {failures or 'none'} (of {result['sent']:,} sent)"
    if server := result["server"]:
        yield "server ms   " + "  ".join(f"{stage} {ms:.3f}" for stage, ms in server["stage_mean_ms"].items())
        yield f"mean batch  {server['mean_batch_rows']:.1f} rows"
    else:
        yield "server      no figures from /metrics"
