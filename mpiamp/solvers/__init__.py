"""The algorithms. Each takes a standardised Problem and a Monitor, and returns an Outcome."""
