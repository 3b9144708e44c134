"""Everything that is computed from a log: statistics, tables and pages."""
