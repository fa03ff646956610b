"""Parse, call the library, print. Modules here import little, so that --help is instant."""

from evenhand.cli.app import main

__all__ = ["main"]
