"""Hugging Face models: folders as transformers writes them, and hf:ORG/NAME from the hub."""

from sockeye_lite.formats.huggingface import folder, peft  # noqa: F401 (they register themselves)
