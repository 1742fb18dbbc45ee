"""The language server: findings as markers, hovers, fixes and lenses. Runs no code of the user."""

# The VS Code extension offers to install its own copy where this is lower than it needs.
COMMANDS_VERSION = 3
