"""The wire protocol, its clients and the verification daemon."""
