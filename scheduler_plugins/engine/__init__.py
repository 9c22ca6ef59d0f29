"""What drives the plugins: it keeps the queue, and checks what they propose."""
