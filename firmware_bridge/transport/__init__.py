"""Sockets and serial ports."""
