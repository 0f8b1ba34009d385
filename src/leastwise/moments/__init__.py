"""The moments: everything that least squares needs from the rows. They are accumulated by block, and merged."""
