"""The daemon: jobs, overlay, launcher, hierarchy and bootstrap."""
