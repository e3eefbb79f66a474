"""The benchmarks behind the manual's figures. `python -m benchmarks` lists them.

Each is a module with three names:

- `PARTS` maps the choices of --only to functions, which take a `Bench` and yield rows of results.
- `OPTIONS` holds the options that it takes, with their defaults.
- `SMOKE` holds the defaults that differ under --smoke.

`harness` has what they share, `programs` the scripts that they start, and `peers` those that run other toolkits.
"""
