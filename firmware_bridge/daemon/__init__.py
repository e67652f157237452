"""The daemon. `server` performs the I/O; `gateway`, `link` and `stream` perform none."""
