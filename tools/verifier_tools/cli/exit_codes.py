"""Process exit codes. Only an accept verdict or a successful command exits with 0."""

EXIT_NOT_ACCEPTED = 1
EXIT_ERROR = 2
EXIT_INTERRUPTED = 130
