"""Methods whose ranks iterate at their own pace, and meet only to check an answer."""
