"""The local server and page in which a reader corrects and signs results."""
