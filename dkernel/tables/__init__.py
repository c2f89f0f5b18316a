"""Users' files and the sample sets as points and labels, and results as files."""
