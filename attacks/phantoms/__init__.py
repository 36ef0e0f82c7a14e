"""Things that are no valid sign, and that a detector may take for one."""
