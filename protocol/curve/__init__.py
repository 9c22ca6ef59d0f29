"""Encryption and authentication for every ZeroMQ socket, with CURVE.

A server has a pair of keys, and admits the one pair that all its clients share. The two ends are
in separate modules so that a client need not import asyncio and `zmq.auth`.
"""
