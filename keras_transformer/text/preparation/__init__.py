"""What is done to text before a model and after it, and the check of each result."""
