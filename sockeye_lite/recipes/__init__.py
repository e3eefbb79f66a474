"""Presets and config files."""
