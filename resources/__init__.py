"""The resource graph, its ledger, and the sources that describe a machine."""
