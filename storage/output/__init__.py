"""The output of tasks, which is kept in files beside the database."""
