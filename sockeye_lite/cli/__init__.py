"""One module per command. Only this package parses flags, prints or exits."""
