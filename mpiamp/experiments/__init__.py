"""Monte-Carlo studies: job files, their trials, and the folder that holds the results."""
