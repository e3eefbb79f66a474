"""What every other part stands on: options, errors, files, seeds and MXNet itself."""
