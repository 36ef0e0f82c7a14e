"""Readers of users' models. Each kind of file is one module, which gives a `Supplied`; `kinds` chooses among them."""
