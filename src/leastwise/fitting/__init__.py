"""The fit pipeline (plan, accumulate, solve, infer), and the jobs that run through it."""
