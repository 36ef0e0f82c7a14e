"""The command line. `app` and `flags` import nothing heavy, so that --help is instant."""
