"""One check of every method's answer, which trusts none of them."""
