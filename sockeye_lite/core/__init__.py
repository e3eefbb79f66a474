"""What every other part builds on: options, registries, errors, files, seeds and the MXNet set-up."""
