"""Heteroskedasticity-consistent (HC0 to HC3) and clustered (CR1) covariances, from another pass over the rows."""
