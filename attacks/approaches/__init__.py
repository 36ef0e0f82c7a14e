"""The frames of one approach to a sign: how they become one answer, and attacks that last through them all."""
