"""Programs on top of the library, side by side: comparing outputs, the report, cross-validation and the server."""
