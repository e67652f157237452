"""Process pool, output files and terminal escaping."""
