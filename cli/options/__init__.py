"""The options that several verbs share."""
