"""Replays traces through the plugins and the ledger that an instance uses, in simulated time.

    trace = read_trace("KTH-SP2.swf.gz")
    results = [simulate(trace, scheduler) for scheduler in ("easy", "adaptive")]
    print(results[1].metrics.mean_wait)

docs/simulator.md has the formats, the model and the metrics.
"""

from nestor.report import Report, read_report, report_page
from nestor.simulator.comparison import comparison_page, write_csv
from nestor.simulator.generator import Workload, generate
from nestor.simulator.metrics import Metrics
from nestor.simulator.outcome import Outcome
from nestor.simulator.readers import read_trace
from nestor.simulator.simulation import Result, simulate
from nestor.simulator.trace import After, Trace, TraceJob

__all__ = [
    "After",
    "Metrics",
    "Outcome",
    "Report",
    "Result",
    "Trace",
    "TraceJob",
    "Workload",
    "comparison_page",
    "generate",
    "read_report",
    "read_trace",
    "report_page",
    "simulate",
    "write_csv",
]
