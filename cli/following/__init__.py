"""What the verbs share that follow jobs: waiting for them, and their output and results."""
