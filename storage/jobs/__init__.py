"""The records of jobs and attempts: how they are stored, loaded, changed and shown."""
