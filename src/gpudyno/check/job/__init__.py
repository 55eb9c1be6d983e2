"""Checking all nodes of a job, and the links between them, where any rank may die or hang."""
