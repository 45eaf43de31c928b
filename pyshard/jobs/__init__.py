"""Work on whole arrays: a source is cut into tasks, which fill a target in bounded memory."""
