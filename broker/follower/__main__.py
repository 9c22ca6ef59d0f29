import sys

from nestor.broker.imports import without_gc

with without_gc():
    from nestor.broker.follower.main import main

sys.exit(main())
