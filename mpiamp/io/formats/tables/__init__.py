"""Tables of cells, as people and programs save them."""
