"""From the options that a user gives to the `Plan` of a run."""
