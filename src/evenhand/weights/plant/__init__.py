"""Giving a model a known bias in a known place, to test the tools that find and remove one."""
