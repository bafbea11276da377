"""What a tool is, and how a function becomes one."""
