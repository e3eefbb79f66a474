"""The model folders of Hugging Face transformers."""
