"""Reading users' tables and other tools' files."""
