"""Drawing on a terminal: messages, tables and the screen of `nestor top`."""
