"""The methods of the client that take more than one request."""
