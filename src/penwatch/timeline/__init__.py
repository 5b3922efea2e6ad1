"""The timeline rules, as pure functions: from detections to events, coverage and heats."""
