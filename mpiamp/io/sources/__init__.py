"""From the sources that the user typed to the block that each rank loads."""
