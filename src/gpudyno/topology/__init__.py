"""Which hardware there is, and which of it the job may use."""
