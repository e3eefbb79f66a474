"""Starting a run from pretrained weights."""
