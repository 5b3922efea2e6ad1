"""Select a threshold for each camera from its stored tracks."""
