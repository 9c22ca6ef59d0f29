"""What happened in a real instance and its children, on the simulator's page.

records.py reads the attempts one by one. Each of failures.py, requests.py and timeline.py keeps a
summary of them whose size has a bound, summary.py puts those together, and page.py draws them.
messages.py finds the error in a run's output, and likeness.py tells which errors are the same.
wording.py has the words that the page shares with `report --text`.
"""

from nestor.report.page import report_page
from nestor.report.summary import Report, read_report

__all__ = ["Report", "read_report", "report_page"]
