import sys

from nestor.broker.imports import without_gc

with without_gc():
    from nestor.broker.supervisor.main import main

sys.exit(main())
