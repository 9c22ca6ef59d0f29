"""The key-value store, and the durable storage under it and under the jobs."""
