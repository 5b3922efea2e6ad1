"""The review web app: submit verdicts, edit pen outlines and read reports in a browser."""
