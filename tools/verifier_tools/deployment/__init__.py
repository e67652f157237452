"""Model updates for one gateway or a fleet, and model file inspection."""
