"""What an agent keeps: typed state and a to-do list in the log, and notes in a file."""

from harness.memory.notes import Notes
from harness.memory.state import Memory, Todo, TodoItem, TodoList

__all__ = ["Memory", "Notes", "Todo", "TodoItem", "TodoList"]
