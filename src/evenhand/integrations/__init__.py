"""evenhand inside other tools. Each module is loaded by its tool, and never by evenhand."""
