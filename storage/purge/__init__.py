"""Removing ended jobs, with their output and the directories of their children."""
