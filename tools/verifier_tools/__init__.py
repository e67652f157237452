"""The `verifier` command: file readers, training, evaluation, flashing and PBX hooks."""
