"""What pytest and the standalone modes both need to run a program under detection."""
