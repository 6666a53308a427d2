"""One rank's view of the distributed problem, and how it is made from what the user passed."""
