"""What files mean: from bytes to artifacts. Nothing here touches a filesystem."""
