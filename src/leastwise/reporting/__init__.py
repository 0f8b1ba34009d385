"""The presentation of fit results: tables, summaries, plots and the HTML report."""
