"""What a run stores as it goes: its folder, its checkpoints and its training state."""
