# From the checkout: sockeye-lite-train --config examples/plugin.yaml -s SOURCE -t TARGET -o MODEL
plugin: examples/plugin.py
extensions: largest-gradient
learning-rate-scheduler-type: halving
halve-every: 500
