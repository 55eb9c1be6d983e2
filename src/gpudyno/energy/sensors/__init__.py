"""A file for each kind of sensor. Each has `find`, which gives sensors or says why not."""
