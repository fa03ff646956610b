"""Replies from the logs of other evaluators: Inspect and promptfoo."""

from evenhand.formats.logs.conversation import LoggedReply
from evenhand.formats.logs.recognise import read_log

__all__ = ["LoggedReply", "read_log"]
