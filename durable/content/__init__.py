"""Rules about text and files that hold wherever they go: to the store, to a provider or to a log."""
