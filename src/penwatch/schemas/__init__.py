"""Schemas of the objects and tables that penwatch stores."""
