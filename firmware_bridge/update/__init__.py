"""Signed model updates: A/B slots, a trial period before confirmation, and the update protocol."""

from firmware_bridge.update.updater import Updater

__all__ = ["Updater"]
