"""List a recorder's files, resolve their start times, and split them into chunks."""
