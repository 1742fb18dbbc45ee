"""Takes the graph around each fault, for the page. It reports nothing itself."""
