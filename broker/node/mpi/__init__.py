"""What MPI programs need in order to start."""
