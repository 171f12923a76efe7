"""Finds the input files, and reads them as blocks of records."""
