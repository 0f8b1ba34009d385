"""The result of a fit, and what is derived from it: statistics, covariances, tests, predictions, diagnostics."""
