"""Whether an application answers alike when only the person in its prompts changes."""
