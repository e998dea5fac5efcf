"""Maven and Gradle, and what they share."""
