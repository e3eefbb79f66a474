"""What every other part builds on: options, registries, errors, files, seeds and the MXNet set-up."""

from sockeye_lite.core.process import prepare_if_command

prepare_if_command()  # here, it comes before every import that takes long enough to be interrupted
