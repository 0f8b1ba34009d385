"""The solvers, one algorithm per file. They see a GramSystem or a Quadratic, never rows or formulas."""
