"""Recording a workdir's files as the conversation goes, and putting them back."""
