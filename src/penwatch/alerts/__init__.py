"""Find new heats, camera faults and failed runs, and notify recipients."""
