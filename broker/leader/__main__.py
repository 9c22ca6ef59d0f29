from nestor.broker.imports import without_gc

with without_gc():
    from nestor.broker.leader.main import main

main()
