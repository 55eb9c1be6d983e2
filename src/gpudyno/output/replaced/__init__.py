"""The forms of the tools that gpudyno replaces, for the scripts that read those."""
