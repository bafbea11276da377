"""Finding and reading files: on the local disk, at a URL or in a package."""
