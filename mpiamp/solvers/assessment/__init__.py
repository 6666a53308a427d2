"""How wrong an answer may be. Nothing here changes it, or asks which method gave it."""
