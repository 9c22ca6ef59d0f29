"""Self-contained HTML pages about jobs, with no script and nothing to fetch.

Nothing here knows of simulation: the charts take `Bar`s, which a real run can supply as well.
"""

from nestor.report.html.charts import Bar, amounts_chart, waits_chart
from nestor.report.html.gantt import gantt_chart, gantt_legend
from nestor.report.html.markup import Html, meter, page, table, tag

__all__ = [
    "Bar",
    "Html",
    "amounts_chart",
    "gantt_chart",
    "gantt_legend",
    "meter",
    "page",
    "table",
    "tag",
    "waits_chart",
]
