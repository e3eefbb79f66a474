"""Serves models over LibreTranslate's HTTP API. Only `app`, `query` and `server` need the extra `serve`."""
