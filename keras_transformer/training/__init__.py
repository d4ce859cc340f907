"""`train`. Start at run.py: recipe.py says what runs, and parts.py makes that of public parts."""
