"""The launcher: a broker's small single-threaded process that spawns, reaps and kills tasks."""
