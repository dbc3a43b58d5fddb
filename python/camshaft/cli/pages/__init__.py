"""The self-contained web pages that commands write."""
