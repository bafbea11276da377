"""Telling the model of a changed snapshot at the end of the conversation, so that its start stays cached."""
