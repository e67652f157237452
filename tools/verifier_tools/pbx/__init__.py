"""PBX integrations: clients of the daemon that verify results during a call."""
