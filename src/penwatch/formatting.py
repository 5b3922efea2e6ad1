"""Format counts and durations for messages."""


def format_count(count: int, noun: str, *, thousands_separator: str = "") -> str:
    """Return `count` and the regular `noun` in agreement: "1 mount", "2 classes"."""
    suffix = "es" if noun.endswith("s") else "s"
    return f"{count:{thousands_separator}} {noun}{'' if count == 1 else suffix}"


def format_duration(seconds: float) -> str:
    """Return `seconds` as "1.5 s", "2 min 05 s" or "3 h 07 min"."""
    if seconds < 60:
        return f"{seconds:.3g} s"
    hours, minutes = divmod(int(seconds // 60), 60)
    return f"{hours} h {minutes:02} min" if hours else f"{minutes} min {int(seconds % 60):02} s"
