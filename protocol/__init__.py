"""What every part of Nestor shares: messages, job specs, ids, hostlists and quantities."""
