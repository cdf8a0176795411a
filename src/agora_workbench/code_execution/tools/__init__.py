"""Tool search and workflow planning."""
