"""The extensions that come with the trainer."""
